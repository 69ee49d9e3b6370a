"""Numbers each frame of a GLM video as a picture of its own, between its timestamps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_on_video
from rope_shim.patches.media._prompts import as_array, grids_of, runs_of
from rope_shim.rotary.layout import lay_out

MODEL = "Glm4vForConditionalGeneration"


def apply(target: Target) -> None:
    acts_on_video(target, MODEL, "the positions of a video's frames")
    if hasattr(getattr(target.module, MODEL), "get_mrope_input_positions"):
        target.wrap(f"{MODEL}.get_mrope_input_positions")(partial(_build, target))


def apply_to_shared_builder(target: Target) -> None:
    target.wrap("MRotaryEmbedding._glm4v_get_input_positions_tensor")(partial(_build, target))


def _build(target: Target, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = arguments(original, *args, **kwargs)
    videos = grids_of(call, "video_grid_thw")
    if not videos:
        return original(*args, **kwargs)
    config, tokens = call.get("hf_config") or call["self"].config, call["input_tokens"]
    blocks = _blocks(tokens, config, grids_of(call, "image_grid_thw"), videos)
    positions, delta = lay_out(len(tokens), blocks)
    target.acted(changes_keys=True)
    return positions[:, call.get("context_len") : call.get("seq_len")], delta


def _blocks(
    tokens: Sequence[int], config: Any, images: list[list[int]], videos: list[list[int]]
) -> Any:
    """A frame's token is the image's on some releases, and the video's on others."""
    merge, ids = config.vision_config.spatial_merge_size, as_array(tokens)
    runs = runs_of((ids == config.image_token_id) | (ids == config.video_token_id))
    markers = np.flatnonzero(
        (ids == config.video_start_token_id) | (ids == config.video_end_token_id)
    )
    is_open: Any = np.append(False, ids[markers] == config.video_start_token_id)
    in_video = is_open[markers.searchsorted(runs[:, 0])]
    pictures = _fitted(runs[~in_video], _shapes(images) // merge)
    frames = _fitted(runs[in_video], _shapes(videos) // merge)
    blocks = np.concatenate([pictures, frames])
    return blocks[blocks[:, 0].argsort()]


def _shapes(grids: list[list[int]]) -> Any:
    """Each frame's height and width."""
    table: Any = np.array(grids, dtype=np.int64).reshape(-1, 3)
    return table[:, 1:].repeat(table[:, 0], axis=0)


def _fitted(runs: Any, shapes: Any) -> Any:
    """Gives each shape, in turn, the next place that is long enough for it."""
    if np.array_equal(runs[:, 1] - runs[:, 0], shapes[:, 0] * shapes[:, 1]):
        return np.column_stack([runs[:, 0], shapes])  # the usual case, with no loop over frames
    blocks, waiting = [], shapes.tolist()[::-1]
    for start, end in runs.tolist():
        # A run that fits no picture is text that mentions the token.
        while waiting and start + waiting[-1][0] * waiting[-1][1] <= end:
            rows, columns = waiting.pop()
            blocks.append((start, rows, columns))
            start += rows * columns
    return np.array(blocks, dtype=np.int64).reshape(-1, 3)
