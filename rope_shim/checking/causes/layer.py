"""One layer's queries and keys, and how far its scores lie from another's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from rope_shim.checking.result import tolerance


@dataclass(frozen=True)
class Layer:
    """What one attention layer, or its indexer, is given: `[tokens, heads, head size]`."""

    query: torch.Tensor
    key: torch.Tensor
    scale: float

    def scores(self) -> torch.Tensor:
        """`[tokens, earlier tokens, heads]`."""
        key = self.key.repeat_interleave(self.query.shape[1] // self.key.shape[1], dim=1)
        scores = torch.einsum("qhd,khd->hqk", self.query.double(), key.double())
        return (scores * self.scale).tril().permute(1, 2, 0)

    def errors(self, due: Layer) -> tuple[float, ...]:
        """For each token, the error of its scores as a share of a typical score."""
        wanted, seen = due.scores(), torch.arange(1, len(due.query) + 1)
        typical = (wanted.square().sum() / seen.sum()).sqrt()
        errors = ((self.scores() - wanted).square().sum((1, 2)) / seen).sqrt() / typical
        return tuple(errors.nan_to_num(1e9, 1e9).tolist())

    def agrees(self, due: Layer, where: Sequence[int]) -> bool:
        return all(error <= tolerance(at) for error, at in zip(self.errors(due), where))


def on_axes(positions: Sequence[int], axes: int) -> torch.Tensor:
    """For MRoPE each further axis lags one token behind, so that a mix-up of axes shows."""
    rows = [[positions[0]] * lag + list(positions[: len(positions) - lag]) for lag in range(axes)]
    return torch.tensor(rows or positions)
