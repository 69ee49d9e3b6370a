"""Plain RoPE on the 910B and A3: takes the calls that would read another rope's or pass's rows.

The vendor's Triton kernel is given its table in every call, and so is its own op for float16.
Its other paths are the 310P's, and have the same faults.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.ascend import has_shared_buffer, has_triton
from rope_shim.compat.signatures import mentions
from rope_shim.core.swaps import Target
from rope_shim.patches.ascend import _diversion, _first_table

PREPARED = _diversion.Prepared()


def apply(target: Target) -> None:
    _diversion.require_chip(on_310p=False)
    ops, has_buffer = target.module, has_shared_buffer(target.module)
    generic = getattr(ops, "rope_forward_oot", None)
    is_given_table = has_triton(ops) and generic is not None
    is_given_table |= generic is not None and mentions(generic, "npu_mrope")
    reads_buffer = has_buffer and generic is None

    def is_on_kept_rows(rope: Any, neox: bool) -> bool:
        return generic is None and neox and rope.head_size == rope.rotary_dim == 128

    def is_always_faulty(rope: Any) -> bool:
        if is_given_table:
            return False
        is_stale = reads_buffer and rope._speculating and is_on_kept_rows(rope, rope.is_neox_style)
        is_cut_wrongly = not has_buffer and rope.rotary_dim < rope.head_size
        return bool(not rope._has_first_table or is_stale or is_cut_wrongly)

    def is_faulty(rope: Any, positions: Any, query: Any, key: Any, neox: bool) -> bool:
        if query.shape[0] == 0:
            return True
        if _goes_to_own_op(rope, query.dtype, neox):
            return False
        if is_always_faulty(rope):
            return True
        if reads_buffer:
            is_filled = ops._cos_slice is not None
            return is_filled and is_on_kept_rows(rope, neox) and not PREPARED.matches(positions)
        return is_on_kept_rows(rope, rope.is_neox_style) and not neox

    def note(rope: Any) -> None:
        _first_table.note(ops, rope)
        rope._has_own_op = hasattr(ops, "enable_custom_op") and bool(ops.enable_custom_op())
        if may_divert(rope):
            target.acted(changes_keys=not rope._has_first_table, rope=rope)

    def may_divert(rope: Any) -> bool:
        dtype = rope.cos_sin_cache.dtype
        return is_always_faulty(rope) and not _goes_to_own_op(rope, dtype, rope.is_neox_style)

    _diversion.divert_plain(target, is_faulty)
    _diversion.prepare_plain(target, note, may_divert)
    _first_table.guard_buffer(target, PREPARED)


def _goes_to_own_op(rope: Any, dtype: torch.dtype, neox: bool) -> bool:
    return bool(rope._has_own_op and dtype == torch.float16 and neox and rope.head_size % 32 == 0)
