"""Numbers an Omni model's prompt by its tokens, and not by where vLLM says that each item is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rope_shim.patches.media._prompts import as_array, runs_of


def numbered(
    tokens: Sequence[int], config: Any, items: list[Any], *, paired_markers: bool = False
) -> tuple[torch.Tensor, int]:
    """Sound alone counts as text. Inside a video it counts from the video's start.

    With `paired_markers`, the two markers on each side of a video with sound share a position, and
    what follows counts on from whichever of the two streams came last.
    """
    ids = as_array(tokens)
    is_heard = ids == config.audio_token_id
    is_media = is_heard | (ids == config.image_token_id) | (ids == config.video_token_id)
    waiting = [(offset, data) for offset, modality, data in reversed(items) if modality != "audio"]
    positions: Any = np.empty((3, len(ids)), dtype=np.int64)
    done = shift = 0
    for start, end in runs_of(is_media).tolist():
        if not waiting or end <= waiting[-1][0]:
            continue  # sound, or text that mentions a token
        grid, run, heard = waiting.pop()[1], positions[:, start:end], is_heard[start:end]
        is_paired = bool(paired_markers and grid.get("use_audio_in_video"))
        positions[:, done:start] = np.arange(done, start) + shift
        positions[:, start - is_paired : start] -= 1
        first, sounds = start + shift - is_paired, np.count_nonzero(heard)
        seen = _seen(first, end - start - sounds, grid)
        if sounds:
            run[:, ~heard], run[:, heard] = seen, first + np.arange(sounds)
        else:
            run[:] = seen
        following = int((run[:, heard == heard[-1]] if is_paired else run).max()) + 1
        done = end + is_paired
        positions[:, end:done] = following
        shift = following - done
    positions[:, done:] = np.arange(done, len(ids)) + shift
    return torch.from_numpy(positions), int(positions.max()) + 1 - len(ids)


def _seen(first: int, count: int, grid: Mapping[str, Any]) -> Any:
    """The positions of a picture's or a video's first `count` tokens."""
    frame = np.indices((1, grid["grid_h"], grid["grid_w"])).reshape(3, 1, -1) + first
    frames = -(-count // frame.shape[-1])
    whole = frame.repeat(frames, axis=1)
    whole[0] += (np.arange(frames) * float(grid["t_factor"])).astype(np.int64)[:, None]
    return whole.reshape(3, -1)[:, :count]
