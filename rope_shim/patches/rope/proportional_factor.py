"""Makes proportional rope divide its frequencies by `factor`."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.get_rope import Call, Phase, being_built, on_get_rope
from rope_shim.core.swaps import Function, Target
from rope_shim.rotary.spec import RopeSpec

CLASS = "Gemma4RotaryEmbedding"


def apply(target: Target) -> None:
    on_get_rope(target, _note, Phase.MATHS)

    @target.wrap(f"{CLASS}._compute_inv_freq")
    def slowed(original: Function, *args: Any, **kwargs: Any) -> Any:
        freqs, spec = original(*args, **kwargs), being_built()
        # Unscaled, the first pair turns by one radian a token, so it shows what has been applied.
        return freqs / (freqs[0] * spec.get("factor")) if spec and _is_scaled(spec) else freqs


def _is_scaled(spec: RopeSpec) -> bool:
    return spec.kind == "proportional" and spec.width > 0 and spec.get("factor", 1) != 1


def _note(call: Call) -> None:
    if _is_scaled(call.spec):
        call.acted(changes_keys=True, what=f"frequencies divided by {call.spec.factor:g}")
