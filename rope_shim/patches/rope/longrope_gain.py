"""Makes LongRoPE's magnitude follow `attention_factor`, or else `factor`."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.rotary import scaling


def apply(target: Target) -> None:
    on_get_rope(target, _amend, Phase.MATHS)


def _amend(call: Call) -> None:
    spec = call.spec
    if spec.kind != "longrope" or (spec.get("short_mscale") and spec.get("long_mscale")):
        return
    call.set_gain(scaling.configured_gain(spec))
