"""MRoPE on the 310P: supplies it where the vendor has none, and takes the calls it gets wrong.

From 0.20 the vendor's class ignores its `positions`. It reads one shared cos and sin, which the
runner fills for the model's first MRoPE, and which no drafter refreshes.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.ascend import examples, vendor
from rope_shim.probing import Finding

PREPARED = vendor.Prepared()


def apply(target: Target) -> None:
    vendor.require_chip(on_310p=True)
    if target.module is sys.modules[vendor.OPS]:
        vendor.divert_mrope(target, lambda rope: True, _is_faulty)
        return
    ops = target.module

    @target.wrap("set_mrope_apply_rotary_slices")
    def only_if_it_fits(original: Function, cache: Any, positions: Any, **options: Any) -> None:
        # Growing the buffer is no cure: captured graphs hold its address.
        buffer, tokens = ops._mrope_cos_slice, positions.shape[-1]
        fits = tokens > 0 and (
            buffer is None or (tokens <= buffer.shape[1] and cache.shape[-1] == buffer.shape[-1])
        )
        PREPARED.positions = positions if fits else None
        if fits:
            original(cache, positions, **options)

    @target.wrap("prepare_mrope_cos_sin_slices_from_runner")
    def note_whose_slices(original: Function, runner: Any, positions: torch.Tensor) -> None:
        try:
            original(runner, positions)
        except StopIteration:  # this stage of the model has no such rope
            return
        runner._mrope_embedding._fills_slices = True


def _is_faulty(
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> bool:
    if rope._speculating or key is None or offsets is not None:
        return True
    if not getattr(rope, "_fills_slices", False) or not PREPARED.matches(positions):
        return True
    if query.dtype != rope.cos_sin_cache.dtype:
        return True
    on_fused_op = rope.rotary_dim in (64, 128)
    return on_fused_op and (not rope.is_neox_style or query.dtype == torch.bfloat16)


def probe() -> Finding:
    examples.require_chip(on_310p=True)
    return examples.worst(examples.mrope_faults())
