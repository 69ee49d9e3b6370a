"""Gives dynamic NTK a valid row for every position that vLLM admits.

vLLM admits `factor` times the configured length but builds rows only up to that length. The added
rows keep the base of the others, so that attention still depends on distance alone. Below the
trained length, vLLM's formula lowers the base, or makes it complex; it should stay as it is.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from rope_shim.compat import features
from rope_shim.compat.get_rope import Call, lengthen_tables, on_get_rope
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable, in_vllm

CLASS = "DynamicNTKScalingRotaryEmbedding"


def apply(target: Target) -> None:
    on_get_rope(target, _amend)
    lengthen_tables(target, CLASS, _never_lowering_the_base)


def _amend(call: Call) -> None:
    spec = call.spec
    if spec.is_dynamic:
        call.set_length(math.ceil(spec.max_position * spec.factor))
        if spec.get("max_trained_positions", 0) > spec.max_position:
            call.acted(changes_keys=True)


def _never_lowering_the_base(original: Function, rope: Any) -> Any:
    trained = rope.max_trained_positions
    rope.max_trained_positions = min(trained, rope.max_position_embeddings)
    try:
        return original(rope)
    finally:
        rope.max_trained_positions = trained


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import ropes
    from rope_shim.probing.reference import scaling

    if not features.dynamic_ntk_takes_trained_length(features.rotary_module()):
        raise NotApplicable("this release builds dynamic NTK for the longest context")
    spec = scaling.Spec(32, 128, {"rope_type": "dynamic", "factor": 2.0})
    rope = ropes.build(spec)
    if len(rope.cos_sin_cache) < 256:  # reading beyond the table would take a GPU down
        return Finding.check(False, f"256 positions, but {len(rope.cos_sin_cache)} rows")
    below = spec.but(max_trained_positions=160)
    return ropes.worst(
        Finding.measured(ropes.error(rope, spec, torch.arange(0, 256, 15), 128)),
        ropes.measure(ropes.build(below), below),
    )
