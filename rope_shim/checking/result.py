"""What one comparison found, with the patches that were on at the time."""

from __future__ import annotations

from dataclasses import dataclass, field

from rope_shim.checking.compare import Comparison
from rope_shim.checking.diagnosis import Fault

MODEL, TABLE = "model", "table"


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
