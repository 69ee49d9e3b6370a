"""Gives Qwen2.5-VL the time between a video's frames, which vLLM's input parser throws away."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from rope_shim.bootstrap import ENGINE
from rope_shim.compat import features
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_on_video

PROCESSOR, SECONDS = "Qwen2_5_VLMultiModalProcessor", "second_per_grid_ts"
_LIMIT = "media.position-limit"


def apply(target: Target) -> None:
    @target.wrap(features.media_parser_factory(target.module))
    def keeping_rates(original: Function, owner: Any) -> Any:
        parser = original(owner)
        if _is_qwen2_5_vl(getattr(owner, "info", owner)):
            parser._parse_video_data = partial(_parse, parser, parser._parse_video_data)
        return parser

    def around_call(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, *args, **kwargs)
        videos = call["mm_data"].get("videos") or ()
        if not _have_lengths(call["self"], videos):
            return original(*args, **kwargs)
        outputs = original(**{**call, "mm_data": {**call["mm_data"], "videos": _frames(videos)}})
        return _with_seconds(target, call["self"].info, videos, outputs, call["mm_kwargs"])

    def around_items(
        original: Function, processor: Any, mm_items: Any, hf_processor_mm_kwargs: Any
    ) -> Any:
        videos = getattr(mm_items.get("video"), "data", ())
        if not _have_lengths(processor, videos):
            return original(processor, mm_items, hf_processor_mm_kwargs)
        plain = type(mm_items)({**mm_items, "video": copy.copy(mm_items["video"])})
        plain["video"].data = _frames(videos)
        outputs = original(processor, plain, hf_processor_mm_kwargs)
        return _with_seconds(target, processor.info, videos, outputs, hf_processor_mm_kwargs)

    if hasattr(getattr(target.module, PROCESSOR), "_call_hf_processor"):
        target.wrap(f"{PROCESSOR}._call_hf_processor")(around_call)
    else:
        target.wrap(f"{PROCESSOR}._apply_hf_processor_main")(around_items)

    acts_on_video(target, "Qwen2_5_VLForConditionalGeneration", "the times of a video's frames")


def _is_qwen2_5_vl(info: Any) -> bool:
    """Other models borrow these classes, and bring processors that would not know a pair."""
    return type(info).__name__ == "Qwen2_5_VLProcessingInfo"


def _parse(parser: Any, parse: Function, data: Any) -> Any:
    """Pairs each video with its length in seconds, which thus enters the caches' hashes too."""
    items = parse(data)
    given = [data] if isinstance(data, tuple) else data
    if type(items).__name__ == "VideoProcessorItems" and isinstance(given, list):
        lengths = [_duration(each) for each in given]
        if any(lengths) and len(lengths) == len(items.data):
            items.data = [
                (frames, {"duration": length}) if length and type(frames) is not tuple else frames
                for frames, length in zip(items.data, lengths)
            ]
    return items


def _duration(video: Any) -> float | None:
    about = video[1] if isinstance(video, tuple) and isinstance(video[1], Mapping) else {}
    count, rate = about.get("total_num_frames"), about.get("fps")
    for seconds in (about.get("duration"), count / rate if count and rate else None):
        if isinstance(seconds, (int, float)) and math.isfinite(seconds) and seconds > 0:
            return float(seconds)
    return None


def _have_lengths(processor: Any, videos: Any) -> bool:
    is_list = isinstance(videos, (list, tuple))
    return _is_qwen2_5_vl(processor.info) and is_list and any(type(v) is tuple for v in videos)


def _frames(videos: Any) -> list[Any]:
    return [each[0] if isinstance(each, tuple) else each for each in videos]


def _with_seconds(target: Target, info: Any, videos: Any, outputs: Any, options: Any) -> Any:
    if "fps" not in {**(info.ctx.model_config.mm_processor_kwargs or {}), **options}:
        outputs[SECONDS] = _seconds(videos, outputs, info.get_hf_config())
        target.acted(changes_keys=True)
    return outputs


def _seconds(videos: Any, outputs: Mapping[str, Any], config: Any) -> torch.Tensor:
    vision, seconds = config.vision_config, torch.as_tensor(outputs[SECONDS]).float().clone()
    longest = math.inf
    if all(each.id != _LIMIT for each in ENGINE.effective()):  # nothing will refuse it, so squeeze
        longest = config.get_text_config().max_position_embeddings / vision.tokens_per_second
    for number, video in enumerate(videos):
        if isinstance(video, tuple):
            frames = len(video[0].media if hasattr(video[0], "media") else video[0])
            duration = min(video[1]["duration"], longest / len(videos))
            seconds[number] = vision.temporal_patch_size * duration / frames
    return seconds
