"""Takes the rotary share once, where a constructor passes both it and the width that it gives."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target

SHARE = "partial_rotary_factor"


def apply(target: Target) -> None:
    on_get_rope(target, _widen, Phase.MODEL)


def _widen(call: Call) -> None:
    share, head = call.arguments.get(SHARE, 1), call.spec.head_size
    is_twice = share < 1 and call.arguments["rotary_dim"] == int(head * share)
    if is_twice and call.caller and call.caller.is_one_of("ApertusAttention", "BailingAttention"):
        call.set_share(share)
