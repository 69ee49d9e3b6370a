"""MRoPE's positions by their definition, one token at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Union

import torch

# A run of text, or a grid's frames, rows, columns and the positions from one frame to the next.
Span = Union[int, tuple[int, int, int, float]]


def positions(spans: Iterable[Span]) -> list[list[int]]:
    """Each span starts one after the largest position so far."""
    tokens: list[tuple[int, int, int]] = []
    start = 0
    for span in spans:
        if isinstance(span, int):
            new = [(start + n,) * 3 for n in range(span)]
        else:
            frames, rows, columns, step = span
            new = [
                (start + int(frame * step), start + row, start + column)
                for frame in range(frames)
                for row in range(rows)
                for column in range(columns)
            ]
        tokens += new
        start = max(map(max, new), default=start - 1) + 1
    return [list(axis) for axis in zip(*tokens)]


def misplaced(found: Any, delta: int, spans: Sequence[Span]) -> str:
    """A sentence, or nothing if all is right."""
    return differences(found, delta, torch.tensor(positions(spans), device="cpu"))


def differences(found: Any, delta: int, want: Any) -> str:
    if found.shape != want.shape:
        return f"{found.shape[-1]} positions for {want.shape[-1]} tokens"
    if wrong := int((found != want).any(0).sum()):
        return f"{wrong} of {want.shape[1]} tokens are misplaced"
    right = int(want.max()) + 1 - want.shape[1]
    return "" if delta == right else f"decoding is offset by {delta}, where {right} is right"
