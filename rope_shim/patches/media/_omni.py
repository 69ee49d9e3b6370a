"""Numbers an Omni model's prompt by its tokens, and not by where vLLM says that each item is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from rope_shim.patches.media._prompts import runs_of


def numbered(
    tokens: Sequence[int], config: Any, items: list[Any], *, paired_markers: bool = False
) -> torch.Tensor:
    """Sound alone counts as text. Inside a video it counts from the video's start.

    With `paired_markers`, the two markers on each side of a video with sound share a position, and
    what follows counts on from whichever of the two streams came last.
    """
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
        if paired_markers and grid.get("use_audio_in_video"):
            run = run[:, is_heard[start:end] == is_heard[end - 1]]
            steps[start - 1] -= 1
            steps[min(end + 1, len(ids))] -= 1
        steps[end] += int(run.max()) + 1 - end
    return positions + steps.cumsum(0)[:-1]
