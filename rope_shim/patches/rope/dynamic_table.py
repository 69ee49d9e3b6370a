"""Gives dynamic NTK a valid row for every position that vLLM admits.

vLLM admits `factor` times the configured length but builds rows only up to that length. The added
rows keep the base of the others, so that attention still depends on distance alone. Below the
trained length, vLLM's formula lowers the base, or makes it complex; it should stay as it is.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.tables import extended
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary import scaling

CLASS = "DynamicNTKScalingRotaryEmbedding"


def apply(target: Target) -> None:
    @target.wrap(f"{CLASS}._compute_cos_sin_cache")
    def every_admitted_row(original: Function, rope: Any) -> Any:
        length, trained = rope.max_position_embeddings, rope.max_trained_positions
        rope.max_trained_positions = min(trained, length)
        try:
            table = original(rope)
        finally:
            rope.max_trained_positions = trained
        stretch = scaling.dynamic_stretch(rope.scaling_factor, length, trained)
        freqs = scaling.ntk_frequencies(rope.rotary_dim, rope.base, stretch)
        return extended(table, math.ceil(length * rope.scaling_factor), freqs)


@testbed.vllm_context()
def probe() -> Finding:
    if not releases.accepts(examples.rope_class(CLASS).__init__, "max_trained_positions"):
        raise NotApplicable("this release builds dynamic NTK for the longest context")
    spec = scaling.Spec(32, 128, {"rope_type": "dynamic", "factor": 2.0})
    rope = examples.build(spec)
    if len(rope.cos_sin_cache) < 256:  # reading beyond the table would take a GPU down
        return Finding.check(False, f"256 positions, but {len(rope.cos_sin_cache)} rows")
    below = spec.but(max_trained_positions=160)
    return examples.worst(
        Finding.measured(examples.error(rope, spec, torch.arange(0, 256, 15), 128)),
        examples.measure(examples.build(below), below),
    )
