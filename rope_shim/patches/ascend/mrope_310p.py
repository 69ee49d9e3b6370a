"""MRoPE on the 310P: supplies it where the vendor has none, and takes the calls it gets wrong.

From 0.20 the vendor's class ignores its `positions`. It reads one shared cos and sin, which the
runner fills for the model's first MRoPE, and which no drafter refreshes.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.ascend import OPS_310P
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.ascend import _diversion

PREPARED = _diversion.Prepared()


def apply(target: Target) -> None:
    _diversion.require_chip(on_310p=True)

    def note(rope: Any) -> None:
        if _is_always_diverted(rope):
            target.acted(changes_keys=not rope.is_neox_style, rope=rope)

    _diversion.divert_mrope(target, lambda rope: True, _is_faulty, note)


def apply_to_310p(target: Target) -> None:
    _diversion.require_chip(on_310p=True)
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


def _is_always_diverted(rope: Any) -> bool:
    is_vendors = type(rope).__module__ == OPS_310P
    return (
        not is_vendors or rope._speculating or _is_beyond_fused_op(rope, rope.cos_sin_cache.dtype)
    )


def _is_beyond_fused_op(rope: Any, dtype: torch.dtype) -> bool:
    return rope.rotary_dim in (64, 128) and (not rope.is_neox_style or dtype == torch.bfloat16)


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
    return bool(query.dtype != rope.cos_sin_cache.dtype or _is_beyond_fused_op(rope, query.dtype))
