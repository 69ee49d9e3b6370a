"""MRoPE's positions for a prompt: text counts on all three axes, and a picture spreads out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Block:
    """A picture, or a frame, that begins at this token."""

    offset: int
    rows: int
    columns: int


def lay_out(length: int, blocks: Iterable[Block]) -> tuple[torch.Tensor, int]:
    """`[3, length]`, and what decoding adds to a token's index. It takes time linear in both."""
    positions = torch.arange(length, device="cpu").repeat(3, 1)
    steps = torch.zeros(length + 1, dtype=torch.long, device="cpu")
    grids: dict[tuple[int, int], torch.Tensor] = {}
    for block in blocks:
        shape, size = (block.rows, block.columns), block.rows * block.columns
        if shape not in grids:
            index = torch.arange(size, device="cpu")
            grids[shape] = torch.stack((index * 0, index // block.columns, index % block.columns))
        positions[:, block.offset : block.offset + size] = grids[shape] + block.offset
        steps[block.offset + size] = max(shape) - size  # what follows moves back by this much
    shifts = steps.cumsum(0)
    return positions + shifts[:-1], int(shifts[-1])
