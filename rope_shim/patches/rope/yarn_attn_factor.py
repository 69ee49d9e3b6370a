"""Makes YaRN read `attn_factor` again, as a multiplier of its magnitude."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.rotary import scaling


def apply(target: Target) -> None:
    on_get_rope(target, _amend, Phase.MATHS)


def _amend(call: Call) -> None:
    spec = call.spec
    multiplier = spec.get("attn_factor")
    if spec.kind == "yarn" and multiplier is not None and spec.get("attention_factor") is None:
        usual = scaling.configured_gain(spec) if spec.get("apply_yarn_scaling", True) else 1
        call.set_gain(usual * multiplier)
