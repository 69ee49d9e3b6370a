"""What the vendor's paths for plain RoPE take for granted: one table, and fresh rows from it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from rope_shim.compat.ascend import has_shared_buffer
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.ascend._diversion import Prepared


def note(ops: ModuleType, rope: Any) -> None:
    if not has_shared_buffer(ops) and getattr(ops, "_cos_sin_cache", None) is None:
        vars(ops)["_cos_sin_cache"] = rope.cos_sin_cache  # where later releases record it
    rope._has_first_table = rope.cos_sin_cache is ops._cos_sin_cache


def guard_buffer(target: Target, prepared: Prepared) -> None:
    """Skips filling the shared buffer when the batch does not fit, and notes what it holds."""
    ops = target.module
    if not has_shared_buffer(ops):
        return

    @target.wrap("update_cos_sin")
    def only_if_it_fits(original: Function, positions: torch.Tensor) -> None:
        # Growing the buffer is no cure: captured graphs hold its address.
        buffer, cache = ops._cos, ops._cos_sin_cache
        fits = (
            buffer is not None
            and cache is not None
            and positions.ndim == 1
            and 0 < positions.shape[0] <= buffer.shape[1]
            and cache.shape[-1] == buffer.shape[-1]
        )
        prepared.positions = positions if fits else None
        if fits:
            original(positions)
