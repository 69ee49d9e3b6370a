"""Numbers Qwen3-Omni's prompts by their tokens, where vLLM counts each opening marker twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches.media._prompts import runs_of
from rope_shim.probing import Finding, in_vllm

MODEL = "Qwen3OmniMoeThinkerForConditionalGeneration"


def apply(target: Target) -> None:
    acts_when_built(target, MODEL, changes_keys=True)

    @target.wrap(f"{MODEL}.get_mrope_input_positions")
    def by_tokens(original: Function, model: Any, input_tokens: Any, mm_features: Any) -> Any:
        if not mm_features:
            return original(model, input_tokens, mm_features)
        target.acted(changes_keys=True)
        positions = _numbered(input_tokens, model.config, list(model.iter_mm_features(mm_features)))
        return positions, int(positions.max()) + 1 - len(input_tokens)


def _numbered(tokens: Sequence[int], config: Any, items: list[Any]) -> torch.Tensor:
    """Sound alone counts as text. Inside a video it counts from the video's start."""
    ids = torch.tensor(tokens, device="cpu")
    is_seen = (ids == config.image_token_id) | (ids == config.video_token_id)
    is_heard = ids == config.audio_token_id
    waiting = [(offset, data) for offset, modality, data in reversed(items) if modality != "audio"]
    positions = torch.arange(len(ids), device="cpu").repeat(3, 1)
    steps = torch.zeros(len(ids) + 1, dtype=torch.long, device="cpu")
    for start, end in runs_of(is_seen | is_heard):
        if not waiting or end <= waiting[-1][0]:
            continue  # sound, or text that mentions a token
        grid, run = waiting.pop()[1], positions[:, start:end]
        index = torch.arange(int(is_seen[start:end].sum()), device="cpu")
        frame, columns = index // (grid["grid_h"] * grid["grid_w"]), grid["grid_w"]
        time = (frame.double() * grid["t_factor"]).long()
        seen = torch.stack((time, index // columns % grid["grid_h"], index % columns))
        run[:, is_seen[start:end]] = start + seen
        run[:, is_heard[start:end]] = start + torch.arange(end - start - len(index), device="cpu")
        steps[end] = int(run.max()) + 1 - end
    return positions + steps.cumsum(0)[:-1]


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import media

    config = media.toy_config("qwen2_vl")
    prompt = media.compose(config, [3, media.Image(2, 5), 4])
    vars(config).update(audio_token_id=7, audio_start_token_id=8, position_id_per_seconds=13)
    found = media.positions(media.model_class("qwen3_omni_moe"), config, prompt)
    wrong = media.misplaced(*found, prompt.spans)
    return Finding.check(not wrong, wrong or "every token is in its place")
