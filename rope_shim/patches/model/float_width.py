"""Makes a whole number of the width that Bamba works out from its share of a head."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target


def apply(target: Target) -> None:
    on_get_rope(target, _as_integer, Phase.MODEL)


def _as_integer(call: Call) -> None:
    if isinstance(width := call.arguments.get("rotary_dim"), float) and width.is_integer():
        call.amend(rotary_dim=int(width))
        call.tell_apart("whole")  # to Python the two are equal, so nothing would seem amended
        call.acted(changes_keys=False)
