"""MRoPE's positions for a prompt: text counts on all three axes, and a picture spreads out."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view


def lay_out(length: int, blocks: Any) -> tuple[torch.Tensor, int]:
    """`[3, length]`, and what decoding adds to a token's index. It takes time linear in both.

    A block is a picture or a frame: its first token, its rows and its columns.
    """
    starts, rows, columns = np.asarray(blocks, dtype=np.int64).reshape(-1, 3).T
    sizes = rows * columns
    # What follows a block moves back by this much.
    jumps = np.maximum(rows, columns) - sizes
    shifts = np.cumsum(np.append(0, jumps))
    positions: Any = np.empty((3, length), dtype=np.int64)
    steps, ends = positions[0], starts + sizes  # summed in place, as fresh memory is slow
    steps[:1], steps[1:] = 0, 1
    steps[ends[ends < length]] += jumps[ends < length]
    np.cumsum(steps, out=steps)
    positions[1:] = positions[0]
    for shape in set(zip(rows.tolist(), columns.tolist())):
        alike = (rows == shape[0]) & (columns == shape[1])
        firsts = (starts + shifts[:-1])[alike, None]
        for axis, grid in zip(positions, np.indices((1, *shape)).reshape(3, -1)):
            # Whole blocks are copied, which is much quicker than indexing each token.
            sliding_window_view(axis, len(grid), writeable=True)[starts[alike]] = firsts + grid
    return torch.from_numpy(positions), int(shifts[-1])
