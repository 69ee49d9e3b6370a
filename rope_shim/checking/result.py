"""What one comparison found, with the patches that were on at the time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

MODEL, TABLE = "model", "table"
THETA, SCALING, PAIRING, WIDTH, SCALE = "theta scaling pairing width scale".split()
LENGTH, CRASH, REFUSED, DRAFT, ENGINE, UNKNOWN = "length crash refused draft engine unknown".split()


class NotCompared(Exception):
    """Says why no verdict can be given. It is no fault of the rope."""


def tolerance(position: int) -> float:
    """vLLM and transformers both work out angles in float32, whose error grows with position."""
    return 1e-3 + 1e-7 * position


@dataclass(frozen=True)
class Fault:
    cause: str
    detail: str
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    right: bool
    errors: tuple[float, ...] = ()  # at each position, against transformers' reading
    differences: tuple[str, ...] = ()  # the deliberate ones that account for those errors
    failure: str = ""

    @property
    def worst(self) -> float:
        return max(self.errors, default=math.inf)


@dataclass(frozen=True)
class Result:
    method: str | None = None
    ropes: dict[str, Comparison] = field(default_factory=dict)  # by layer type
    faults: tuple[Fault, ...] = ()
    unchecked: tuple[str, ...] = ()  # each of these rules out "right"
    left_out: tuple[str, ...] = ()  # and these do not

    @property
    def verdict(self) -> str:
        if self.faults:
            return "wrong"
        return "right" if self.ropes and not self.unchecked else "unchecked"
