"""Makes proportional rope divide its frequencies by `factor`."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.get_rope import Call, being_built, on_get_rope
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, in_vllm

CLASS = "Gemma4RotaryEmbedding"


def apply(target: Target) -> None:
    on_get_rope(target, _note)

    @target.wrap(f"{CLASS}._compute_inv_freq")
    def slowed(original: Function, *args: Any, **kwargs: Any) -> Any:
        spec = being_built()
        return original(*args, **kwargs) / (spec.get("factor", 1) if spec else 1)


def _note(call: Call) -> None:
    if call.spec.kind == "proportional" and call.spec.get("factor", 1) != 1:
        call.acted(changes_keys=True)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import ropes
    from rope_shim.probing.reference.scaling import Spec

    ropes.rope_class(CLASS)
    spec = Spec(32, 128, {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0})
    return ropes.measure(ropes.build(spec), spec)
