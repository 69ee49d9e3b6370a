"""Gives fixed NTK, proportional rope and YaRN a row for every position that vLLM admits."""

from __future__ import annotations

import math
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import Call, being_built, on_get_rope
from rope_shim.patches.rope.tables import extended
from rope_shim.probing import Finding
from rope_shim.rotary.scaling import Spec

YARN = "YaRNScalingRotaryEmbedding"


def apply(target: Target) -> None:
    on_get_rope(target, _lengthen)
    if admits_max_position_for_yarn():
        target.wrap(f"{YARN}._compute_cos_sin_cache")(_yarn_to_max_position)


def admits_max_position_for_yarn() -> bool:
    """It came with `attention_factor`. Before, vLLM admitted just what the table holds."""
    return releases.accepts(examples.rope_class(YARN).__init__, "attention_factor")


def _lengthen(call: Call) -> None:
    """These kinds admit `factor` times the length, and their frequencies do not depend on it."""
    spec = call.spec
    fixed = spec.kind in ("ntk", "proportional") or (spec.kind == "dynamic" and spec.get("alpha"))
    if fixed and spec.get("factor", 1) > 1:
        call.amend(max_position=math.ceil(spec.max_position * spec.factor))


def _yarn_to_max_position(original: Function, rope: Any) -> Any:
    table, spec = original(rope), being_built()
    if spec is None or spec.max_position <= len(table):
        return table
    freqs = rope._compute_inv_freq(rope.scaling_factor)
    return extended(table, spec.max_position, freqs, rope.mscale)


@testbed.vllm_context()
def probe() -> Finding:
    examples.rope_class("NTKScalingRotaryEmbedding")
    admitted = [(Spec(32, 128, {"rope_type": "ntk", "factor": 4.0}), 512)]
    if admits_max_position_for_yarn():
        admitted.append((examples.YARN.but(factor=2.0), examples.YARN.max_position))
    findings = []
    for spec, length in admitted:
        rope = examples.build(spec)
        if len(rope.cos_sin_cache) < length:  # reading beyond the table would take a GPU down
            return Finding.check(False, f"{length} positions, but {len(rope.cos_sin_cache)} rows")
        findings.append(examples.measure(rope, spec, length))
    return examples.worst(*findings)
