"""Builds an MRoPE when a config has both YaRN and `mrope_section`.

These releases return a plain YaRN rope, which fails on the model's `[3, tokens]` positions.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target


def apply(target: Target) -> None:
    module = target.module
    yarn_class, mrope_class = module.YaRNScalingRotaryEmbedding, module.MRotaryEmbedding

    def keep_sections(call: Call) -> None:
        def as_mrope(rope: Any) -> Any:
            if not isinstance(rope, yarn_class):
                return None
            return _with_sections(rope, mrope_class, call.spec.get("mrope_section"))

        if "mrope_section" in call.spec.settings:
            call.then(as_mrope)

    on_get_rope(target, keep_sections, Phase.MATHS)


def _with_sections(yarn: Any, mrope_class: Any, sections: list[int]) -> Any:
    length = len(yarn.cos_sin_cache)
    mrope = mrope_class(
        yarn.head_size, yarn.rotary_dim, length, yarn.base, yarn.is_neox_style, yarn.dtype, sections
    )
    # MRoPE may have added rows for video, so its own table decides the length.
    freqs, rows = yarn._compute_inv_freq(yarn.scaling_factor), len(mrope.cos_sin_cache)
    mrope._compute_cos_sin_cache = partial(_table, freqs.tolist(), yarn.mscale, rows)
    mrope.cos_sin_cache.copy_(mrope._compute_cos_sin_cache())
    mrope.mscale = yarn.mscale
    return mrope


def _table(freqs: list[float], gain: float, rows: int) -> torch.Tensor:
    """From plain numbers, which outlast a sleep that discards the device's memory."""
    positions = torch.arange(0, rows, dtype=torch.float32)
    angles = torch.outer(positions, torch.tensor(freqs, dtype=torch.float32))
    return torch.cat((angles.cos(), angles.sin()), dim=-1) * gain
