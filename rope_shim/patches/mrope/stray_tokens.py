"""Builds positions for a prompt whose text mentions vision tokens, where vLLM raises.

The builders find images by scanning the tokens, inside the model runner, so one such prompt stops
the engine. A prompt that works today is passed through. One that fails is tried again with the
tokens that no image or video accounts for turned into text. The last resort numbers it all as text.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from rope_shim.compat import features
from rope_shim.compat.signatures import arguments
from rope_shim.core.errors import describe
from rope_shim.core.log import logger
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.media._prompts import TEXT, grids_of, listed

_MODEL_BUILDER = "get_mrope_input_positions"


def apply(target: Target) -> None:
    module = target.module
    for name, cls in list(vars(module).items()):
        defined_here = inspect.isclass(cls) and cls.__module__ == module.__name__
        if defined_here and _MODEL_BUILDER in vars(cls):
            target.wrap(f"{name}.{_MODEL_BUILDER}")(partial(_never_raising, target))


def apply_to_shared_builder(target: Target) -> None:
    builder = features.mrope_position_builder(target.module)
    target.wrap(f"MRotaryEmbedding.{builder}")(partial(_never_raising, target))


def apply_to_xdrope(target: Target) -> None:
    """Its builder takes each start marker for the next image, so only theirs are left in."""

    @target.wrap("HunYuanVLForConditionalGeneration.get_xdrope_input_positions")
    def by_features(original: Function, model: Any, input_tokens: Any, mm_features: Any) -> Any:
        start, tokens = model.config.image_start_token_id, [TEXT] * len(input_tokens)
        for offset in (each.mm_position.offset for each in mm_features if each.modality == "image"):
            for at in (offset, offset - 1):  # a placeholder holds its marker, or follows it
                if at >= 0 and input_tokens[at] == start:
                    tokens[at] = start
                    break
        if tokens.count(start) == input_tokens.count(start):
            return original(model, input_tokens, mm_features)
        target.acted(changes_keys=False)  # stock has no keys for this prompt
        return original(model, tokens, mm_features)


def _never_raising(target: Target, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    try:
        return _complete(original(*args, **kwargs), call)
    except Exception as error:
        cause = describe(error)
    target.acted(changes_keys=False)  # stock has no keys for this prompt
    try:
        return _complete(original(**_repaired(call)), call)
    except Exception:
        logger.warning("a prompt's media could not be placed (%s); numbering it as text", cause)
    positions = torch.tensor([_span(call)] * 3, dtype=torch.long, device="cpu")
    return positions.tolist() if original.__name__ == "get_input_positions" else positions, 0


def _span(call: Mapping[str, Any]) -> range:
    return range(len(call["input_tokens"]))[call.get("context_len") : call.get("seq_len")]


def _complete(result: Any, call: Mapping[str, Any]) -> Any:
    """Too few positions would fail later, when the runner copies them."""
    if len(result[0][0]) < len(_span(call)):
        raise IndexError(f"{len(result[0][0])} positions for {len(_span(call))} tokens")
    return result


def _repaired(call: Mapping[str, Any]) -> dict[str, Any]:
    config = call.get("hf_config") or getattr(call.get("self"), "config", None)
    config = getattr(config, "thinker_config", config) or SimpleNamespace(**call)
    merge = getattr(config, "vision_config", config).spatial_merge_size
    images, videos = grids_of(call, "image_grid_thw"), grids_of(call, "video_grid_thw")
    frames = {
        token: [height * width // merge**2 for count, height, width in grids for _ in range(count)]
        for token, grids in ((config.image_token_id, images), (config.video_token_id, videos))
    }
    start = getattr(config, "vision_start_token_id", None)
    repaired = {**call, "input_tokens": without_strays(call["input_tokens"], frames, start)}
    if "second_per_grid_ts" in call:  # Qwen2-VL's videos have none
        seconds = listed(call["second_per_grid_ts"])
        repaired["second_per_grid_ts"] = seconds + [1.0] * (len(videos) - len(seconds))
    return repaired


def without_strays(
    tokens: Iterable[int], frames: Mapping[int, list[int]], start: int | None
) -> list[int]:
    """`frames` holds, for each placeholder token, how many of it each frame takes, in order."""
    waiting = {token: sizes[::-1] for token, sizes in frames.items()}
    kept: list[int] = []
    after_start = False
    for token, run in itertools.groupby(tokens):
        length, used = len(list(run)), 0
        sizes = waiting.get(token, [])
        while sizes and used + sizes[-1] <= length:
            used += sizes.pop()
        if used and after_start and start is not None:
            kept[-1] = start
        special = token in waiting or token == start
        kept += [token] * used + [TEXT if special else token] * (length - used)
        after_start = token == start
    return kept
