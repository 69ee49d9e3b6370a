"""Recovers a rope from what it did: which dimensions turn, with which, and how fast."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from rope_shim.checking.causes.layer import Layer, on_axes
from rope_shim.checking.result import tolerance

_MOST_AXES = 4


class Rotation:
    """What lies between a layer's queries and keys, and the same ones at position 0."""

    def __init__(self, moved: Layer, still: Layer, where: Sequence[int]) -> None:
        self._limit, self._last = tolerance(where[-1]), where[-1]
        now, before = _unit(moved.query), _unit(still.query)
        self.movement = (now - before).norm(dim=(0, 1)) / before.norm(dim=(0, 1))
        self.turning = self.movement > 1e-5
        self.width = int(self.turning.sum())
        # What one dimension of a pair gains in energy, the other loses.
        gained = normalize((now**2 - before**2).flatten(0, 1), dim=0)
        own = torch.arange(len(self.turning))
        self.partners = torch.where(self.turning, (gained.T @ gained).argmin(dim=1), own)
        turns = (self._paired(now) * self._paired(before).conj()).sum(1)  # [tokens, dimensions]
        directions = torch.where(self.turning, turns / turns.abs(), 1)

        self.firsts = (self.partners > own).nonzero().flatten()
        self.speeds, self.axes, misfit = _speeds(directions[:, self.firsts], where)
        for name in ("query", "key"):
            turned = (self._paired(_unit(getattr(still, name))) * directions[:, None]).real
            misfit = max(misfit, float((turned - _unit(getattr(moved, name))).norm(dim=-1).max()))
        # Anything else, such as positions that are rounded or keys that turn otherwise, is not.
        self.is_a_rope = misfit <= 2 * self._limit

    @property
    def frequencies(self) -> torch.Tensor:
        """The fastest first."""
        return self.speeds.abs().sort(descending=True).values

    @property
    def pairs_neighbours(self) -> bool:
        return bool((self.partners[self.firsts] == self.firsts + 1).all())

    def turns_at(self, frequencies: torch.Tensor, slack: float = 1e-4) -> bool:
        """A pair that is too slow to be seen counts as standing still."""
        pairs = max(len(frequencies), len(self.speeds))
        ours, theirs = (
            torch.nn.functional.pad(each, (0, pairs - len(each)))
            for each in (self.frequencies, frequencies.sort(descending=True).values)
        )
        return bool(torch.allclose(ours, theirs, rtol=slack, atol=self._limit / self._last))

    def is_laid_out_as(self, other: Rotation) -> bool:
        """Given the same partners: each pair turns the same way, by the same axis."""
        shared = min(len(self.speeds), len(other.speeds))
        ours, theirs = self.speeds[:shared], other.speeds[:shared]
        seen = torch.minimum(ours.abs(), theirs.abs()) * self._last > 0.05
        is_alike = (ours.sign() == theirs.sign()) & (self.axes[:shared] == other.axes[:shared])
        ranks = (each[seen].abs().argsort() for each in (ours, theirs))
        return bool(is_alike[seen].all()) and torch.equal(*ranks)

    def _paired(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.complex(vectors, vectors[..., self.partners])


def _unit(vectors: torch.Tensor) -> torch.Tensor:
    return normalize(vectors.double(), dim=-1)


def _speeds(
    directions: torch.Tensor, where: Sequence[int]
) -> tuple[torch.Tensor, torch.Tensor, float]:
    """For each pair, its angle per position and its axis; and how badly those fit at worst."""
    positions = on_axes(where, _MOST_AXES).double()[..., None]
    speeds = torch.zeros(_MOST_AXES, directions.shape[1], dtype=torch.float64)
    for at, angle in zip(positions.unbind(1), directions.angle()):
        whole_turns = ((speeds * at - angle) / math.tau).round()  # known from the nearer tokens
        speeds = torch.where(at > 0, (angle + math.tau * whole_turns) / at, speeds)
    misfits = (torch.exp(1j * speeds[:, None] * positions) - directions).abs().amax(1)
    least, axes = misfits.min(0)
    return speeds.gather(0, axes[None])[0], axes, max(least.tolist(), default=0.0)
