"""Scales once. Llama's rope divides the positions by a factor that its frequencies already hold."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built

CLASS = "GaudiLlamaRotaryEmbedding"


def apply(target: Target) -> None:
    acts_when_built(target, CLASS, lambda rope: rope.rope_type == "linear", changes_keys=True)

    @target.wrap(f"{CLASS}._set_cos_sin_cache")
    def unscaled_positions(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        if rope.rope_type != "linear":
            return original(rope, *args, **kwargs)
        factor, rope.scaling_factor = rope.scaling_factor, 1.0
        try:
            return original(rope, *args, **kwargs)
        finally:
            rope.scaling_factor = factor
