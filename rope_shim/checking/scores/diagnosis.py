"""Compares each layer's scores on both sides, and says why they differ where they do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import torch

from rope_shim.checking.result import (
    CRASH,
    PAIRING,
    SCALE,
    THETA,
    WIDTH,
    Fault,
    NotCompared,
    tolerance,
)
from rope_shim.checking.scores.layers import Expected, Layer, Layers

_SAME = 1e-3


@dataclass(frozen=True)
class Judgement:
    errors: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by layer and position
    faults: tuple[Fault, ...] = ()
    differences: tuple[str, ...] = ()


def number_of(layer: str) -> int:
    return int("".join(takewhile(str.isdigit, layer)) or -1)


def judge(
    got: Layers, control: Callable[[], Layers], readings: Sequence[Expected], where: Sequence[int]
) -> Judgement:
    """Raises `NotCompared` where the two models differ in something other than their ropes."""
    usual = readings[0]
    if len(got) == len(usual.layers):  # both are in the order of the pass, however numbered
        got = dict(zip(usual.layers, got.values()))
    if odd := set(got) ^ set(usual.layers):
        raise NotCompared(f"only one of vLLM and transformers has layer {min(odd)}")
    for name, layer in got.items():
        if layer.query.shape != usual.layers[name].query.shape:
            raise NotCompared(f"layer {name} has other heads in vLLM than in transformers")
    errors = {name: _errors(got[name], usual.layers[name]) for name in usual.layers}

    def wrong_under(reading: Expected) -> list[str]:
        found = errors if reading is usual else {n: _errors(got[n], reading.layers[n]) for n in got}
        return [
            name
            for name, each in found.items()
            if not all(error <= tolerance(position) for error, position in zip(each, where))
        ]

    for reading in readings:
        if not wrong_under(reading):
            return Judgement(errors, (), reading.differences)
    still, layers = dict(zip(got, control().values())), dict[tuple[str, str], list[str]]()
    for name in wrong_under(usual):
        if not still[name].scores().isfinite().all():
            raise NotCompared(f"vLLM did not load all the weights that layer {name} needs")
        why = _why(got[name], still[name], usual.layers[name], usual.control[name], where)
        if why is None:
            raise NotCompared(f"layer {name} differs from transformers' even where nothing turns")
        layers.setdefault(why, []).append(name)
    return Judgement(errors, tuple(Fault(*why, tuple(names)) for why, names in layers.items()))


def _errors(got: Layer, want: Layer) -> tuple[float, ...]:
    """For each token, the error of its scores as a share of a typical score."""
    wanted, seen = want.scores(), torch.arange(1, len(want.query) + 1)
    typical = (wanted.square().sum() / seen.sum()).sqrt()
    errors = ((got.scores() - wanted).square().sum((1, 2)) / seen).sqrt() / typical
    return tuple(errors.nan_to_num(1e9, 1e9).tolist())


def _why(
    got: Layer, got_still: Layer, want: Layer, want_still: Layer, where: Sequence[int]
) -> tuple[str, str] | None:
    order = _same_dimensions(got_still.query, want_still.query)
    if order is None or _same_dimensions(got_still.key[:, :1], want_still.key[:, :1]) is None:
        return None
    if not got.scores().isfinite().all():
        return CRASH, "the scores are not finite"
    ours = _Turn(got.query[..., order], got_still.query[..., order])
    theirs = _Turn(want.query, want_still.query)
    if ours.width != theirs.width and _widths_differ(ours, theirs):
        return WIDTH, f"{ours.width} dimensions turn, where {theirs.width} should"
    both = ours.turning & theirs.turning
    if not ours.partners[both].equal(theirs.partners[both]):
        return PAIRING, "the wrong dimensions are paired"
    if not torch.allclose(ours.directions, theirs.directions, atol=_SAME + 1e-7 * where[-1]):
        return THETA, _frequencies(ours, theirs, where)
    ratios = _ratios(got, want)
    if abs(ratios[-1] / ratios[1] - 1) > 0.02 and max(_errors(got_still, want_still)) < _SAME:
        return SCALE, f"scores at position {where[-1]:,} are {ratios[-1]:.3f} times their due"
    return SCALE, f"scores are about {float(ratios[1:].median()):.2f} times their due"


def _widths_differ(ours: _Turn, theirs: _Turn) -> bool:
    """With a wrong theta, the slowest pairs may stand still on one side and not on the other."""
    moved = torch.maximum(ours.movement, theirs.movement)[ours.turning != theirs.turning]
    return bool(moved.max() > 0.5) or min(ours.width, theirs.width) < 0.8 * max(
        ours.width, theirs.width
    )


def _same_dimensions(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor | None:
    """Where each of transformers' dimensions lies in vLLM, which may have permuted and scaled."""
    ours, theirs = (
        torch.nn.functional.normalize(each.flatten(0, 1).double(), dim=0) for each in (got, want)
    )
    likeness, order = (theirs.T @ ours).max(dim=1)
    return order if likeness.min() > 1 - 1e-5 else None


def _ratios(got: Layer, want: Layer) -> torch.Tensor:
    wanted = want.scores()
    return (got.scores() * wanted).sum((1, 2)) / wanted.square().sum((1, 2))


class _Turn:
    """The rotation that lies between a layer's queries and the same queries at position 0."""

    def __init__(self, moved: torch.Tensor, still: torch.Tensor) -> None:
        moved, still = (torch.nn.functional.normalize(x.double(), dim=-1) for x in (moved, still))
        self.movement = (moved - still).norm(dim=(0, 1)) / still.norm(dim=(0, 1))
        self.turning = self.movement > 1e-5
        self.width = int(self.turning.sum())
        # What one dimension of a pair gains in energy, the other loses.
        gained = torch.nn.functional.normalize((moved**2 - still**2).flatten(0, 1), dim=0)
        self.partners = (gained.T @ gained).argmin(dim=1)
        now, before = (torch.complex(x, x[..., self.partners]) for x in (moved, still))
        turns = (now * before.conj()).sum(1)  # [tokens, dimensions]
        self.directions = torch.where(self.turning, turns / turns.abs(), 1)

    def theta(self, token: int) -> float:
        """From the two fastest pairs, which scaling as a rule treats alike."""
        angles = self.directions[token].angle().abs().sort(descending=True).values
        return float((angles[0] / angles[2]) ** (self.width / 2))


def _frequencies(ours: _Turn, theirs: _Turn, where: Sequence[int]) -> str:
    if 1 in where and theirs.width >= 4:
        got, want = (each.theta(where.index(1)) for each in (ours, theirs))
        if abs(got / want - 1) > 0.01:
            return f"theta is {got:.3g}, where {want:.3g} is right"
    apart = (ours.directions - theirs.directions).abs().amax(0) > _SAME + 1e-7 * where[-1]
    return f"{int(apart.sum()) // 2} of {theirs.width // 2} frequencies are scaled wrongly"
