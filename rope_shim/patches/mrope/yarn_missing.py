"""Builds an MRoPE when a config has both YaRN and `mrope_section`.

These releases return a plain YaRN rope, which fails on the model's `[3, tokens]` positions.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.mrope import yarn_example
from rope_shim.probing import Finding, defect_if_raises


def apply(target: Target) -> None:
    module = target.module
    yarn_class, mrope_class = module.YaRNScalingRotaryEmbedding, module.MRotaryEmbedding
    cache = module._ROPE_DICT

    @target.wrap("get_rope")
    def keep_sections(original: Function, *args: Any, **kwargs: Any) -> Any:
        rope = original(*args, **kwargs)
        if not isinstance(rope, yarn_class):
            return rope
        scaling = releases.arguments(original, *args, **kwargs).get("rope_scaling") or {}
        if "mrope_section" not in scaling:
            return rope
        mrope = _with_sections(rope, mrope_class, scaling["mrope_section"])
        # Every layer of the model asks again, and must share this one table.
        cache.update({key: mrope for key, cached in cache.items() if cached is rope})
        return mrope


def _with_sections(yarn: Any, mrope_class: Any, sections: list[int]) -> Any:
    length = len(yarn.cos_sin_cache)
    mrope = mrope_class(
        yarn.head_size, yarn.rotary_dim, length, yarn.base, yarn.is_neox_style, yarn.dtype, sections
    )
    # MRoPE may have added rows for video, so its own table decides the length.
    positions = torch.arange(len(mrope.cos_sin_cache), dtype=torch.float32)
    angles = torch.outer(positions, yarn._compute_inv_freq(yarn.scaling_factor))
    mrope.cos_sin_cache.copy_(torch.cat((angles.cos(), angles.sin()), dim=-1) * yarn.mscale)
    mrope.mscale = yarn.mscale
    return mrope


@testbed.vllm_context()
def probe() -> Finding:
    with yarn_example.stepping_over_truncate_crash():
        rope = yarn_example.build()
    if getattr(rope, "mrope_section", None) and hasattr(rope, "scaling_factor"):
        return Finding.check(True, "this release's MRoPE has its own YaRN")  # see mrope.yarn-ramp
    with defect_if_raises(RuntimeError):
        return yarn_example.measure(rope)
