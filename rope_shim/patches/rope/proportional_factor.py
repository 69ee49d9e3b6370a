"""Makes proportional rope divide its frequencies by `factor`."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import being_built, on_get_rope
from rope_shim.probing import Finding
from rope_shim.rotary.scaling import Spec

CLASS = "Gemma4RotaryEmbedding"


def apply(target: Target) -> None:
    on_get_rope(target)

    @target.wrap(f"{CLASS}._compute_inv_freq")
    def slowed(original: Function, *args: Any, **kwargs: Any) -> Any:
        spec = being_built()
        return original(*args, **kwargs) / (spec.get("factor", 1) if spec else 1)


@testbed.vllm_context()
def probe() -> Finding:
    examples.rope_class(CLASS)
    spec = Spec(32, 128, {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0})
    return examples.measure(examples.build(spec), spec)
