"""Numbers Qwen2.5-Omni's prompt where a video brings its own sound."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_on_video
from rope_shim.patches.media import _omni
from rope_shim.probing import Finding, NotApplicable, in_vllm

MODEL = "Qwen2_5OmniThinkerForConditionalGeneration"


def apply(target: Target) -> None:
    acts_on_video(target, MODEL, "the positions of a video with sound")

    @target.wrap(f"{MODEL}.get_mrope_input_positions")
    def by_tokens(original: Function, model: Any, input_tokens: Any, mm_features: Any) -> Any:
        items = list(model.iter_mm_features(mm_features))
        if not any(data.get("use_audio_in_video") for *_, data in items):
            return original(model, input_tokens, mm_features)
        target.acted(changes_keys=True)
        return _omni.numbered(input_tokens, model.config, items, paired_markers=True)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import media, testbed

    model = getattr(testbed.model_module("qwen2_5_omni_thinker"), MODEL)
    if not hasattr(model, "iter_mm_features"):
        raise NotApplicable("this release numbers the prompt by its tokens")
    config = media.toy_config("qwen2_vl")
    vars(config).update(audio_token_id=7, seconds_per_chunk=2)
    # Text, two markers, a frame of two tokens, three of sound, two markers, text.
    tokens = [media.TEXT, 1, 8, 6, 6, 7, 7, 7, 9, 2, media.TEXT]
    video = {"video_grid_thw": torch.tensor([1, 2, 4]), "use_audio_in_video": torch.tensor(True)}
    sound = {"audio_feature_lengths": torch.tensor(12)}
    items = [media.Item("video", 2, 7, video), media.Item("audio", 2, 7, sound)]
    found = media.positions(model, config, media.Prompt(tokens, items))
    want = [[0, 1, 1, 2, column, 2, 3, 4, 5, 5, 6] for column in (2, 2, 3)]
    wrong = media.differences(*found, torch.tensor(want, device="cpu"))
    return Finding.check(not wrong, wrong or "every token is in its place")
