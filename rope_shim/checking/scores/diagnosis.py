"""Compares each layer's scores on both sides, and says why they differ where they do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from rope_shim.checking.causes import naming
from rope_shim.checking.result import UNKNOWN, Fault, NotCompared
from rope_shim.checking.scores.layers import Expected, Layers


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
    errors = {name: got[name].errors(due) for name, due in usual.layers.items()}
    for reading in readings:
        if all(got[name].agrees(due, where) for name, due in reading.layers.items()):
            return Judgement(errors, (), reading.differences)

    still, layers = dict(zip(got, control().values())), dict[naming.Cause, list[str]]()
    nearest = min(readings, key=lambda reading: len(_wrong(got, reading, where)))
    for name in _wrong(got, nearest, where):
        if not still[name].scores().isfinite().all():
            raise NotCompared(f"vLLM did not load all the weights that layer {name} needs")
        ours = got[name], still[name]
        causes = [
            naming.why(ours, (each.layers[name], each.control[name]), each.ropes, where)
            for each in readings
            if not got[name].agrees(each.layers[name], where)
        ]
        if causes[0] is None:
            raise NotCompared(f"layer {name} differs from transformers' even where nothing turns")
        cause = next((each for each in causes if each and each[0] != UNKNOWN), causes[0])
        layers.setdefault(cause, []).append(name)
    return Judgement(errors, tuple(Fault(*why, tuple(names)) for why, names in layers.items()))


def _wrong(got: Layers, reading: Expected, where: Sequence[int]) -> list[str]:
    return [name for name, due in reading.layers.items() if not got[name].agrees(due, where)]
