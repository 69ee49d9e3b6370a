"""The prompts with an image and with a video, for each side."""

from __future__ import annotations

import itertools
import string
from collections.abc import Sequence
from random import Random
from typing import Any

import torch

from rope_shim.checking.logprobs.plan import IMAGE, VIDEO, Plan
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores.readings import IS_OLD
from rope_shim.harness import processors, prompts
from rope_shim.harness.processor_files import FILES
from rope_shim.probing.reference import positions

# Neither is square, so that the axes cannot be mistaken.
_PARTS: dict[str, Any] = {IMAGE: prompts.Image(5, 16), VIDEO: prompts.Video(6, 3, 4, seconds=4.0)}


def request(plan: Plan, kind: str) -> dict[str, Any]:
    family = FILES[plan.meant["model_type"]]
    letters = "".join(Random(kind).choices(string.ascii_letters, k=64))
    return {
        "prompt": f"{letters[:8]}{family[kind]}{letters[8:]}",
        "multi_modal_data": dict(processors.contents(_PARTS[kind], family)),
    }


def inputs(plan: Plan, kind: str, config: Any, tokens: Sequence[int]) -> dict[str, Any]:
    """For transformers, given the tokens that the engine made of that request."""
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(plan.folder)
    content = request(plan, kind)["multi_modal_data"][kind]
    if kind == IMAGE:
        pixels = processor.image_processor(images=[content], return_tensors="pt")
    else:
        frames = content[0] if isinstance(content, tuple) else content
        unsampled = {"do_sample_frames": False, "return_tensors": "pt"}
        pixels = processor.video_processor(videos=[frames], **unsampled)
    where = torch.tensor(positions.positions(_spans(_PARTS[kind], config, tokens)))
    given = {key: each for key, each in pixels.items() if "pixel" in key or "grid_thw" in key}
    ids = torch.tensor([tokens])
    if IS_OLD and prompts.FAMILIES[config.model_type] == prompts.STAMP_LAST:
        ids[ids == config.video_token_id] = config.image_token_id  # as it marks GLM's frames
    return {**given, "input_ids": ids, "position_ids": where[:, None]}


def _spans(part: Any, config: Any, tokens: Sequence[int]) -> list[positions.Span]:
    is_timed = prompts.FAMILIES[config.model_type] == prompts.SECONDS
    step = getattr(part, "seconds", 1) * config.vision_config.tokens_per_second if is_timed else 1
    placeholders, frame = (config.image_token_id, config.video_token_id), part.rows * part.columns
    if sum(each in placeholders for each in tokens) != frame * getattr(part, "frames", 1):
        raise NotCompared("vLLM's processor resized or resampled it")
    runs = itertools.groupby(tokens, lambda each: each in placeholders)
    lengths = [(is_media, len(list(run))) for is_media, run in runs]
    return [
        (n // frame, part.rows, part.columns, step) if is_media else n for is_media, n in lengths
    ]
