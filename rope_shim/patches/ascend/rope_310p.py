"""Plain RoPE on the 310P: leaves the vendor the calls that it gets right, and takes the rest.

The vendor has two paths. For the usual widths it reads one shared cos and sin, which the runner
fills from the first rope's table. For others it calls an op that keeps the first table it sees.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from rope_shim.compat.ascend import OPS, has_shared_buffer
from rope_shim.core.swaps import Target
from rope_shim.patches.ascend import _diversion, _first_table

PREPARED = _diversion.Prepared()


def apply(target: Target) -> None:
    _diversion.require_chip(on_310p=True)
    ops = target.module
    has_buffer = has_shared_buffer(ops)

    # The generic class serves every rope before 0.15, and YaRN since. It then moved off the shared
    # buffer, and later on to `npu_mrope`, which this chip lacks.
    generic = getattr(ops, "rope_forward_oot", None)
    lacks_op = generic is not None and "npu_mrope" in generic.__code__.co_names

    def on_generic_path(rope: Any, positions: Any, query: Any, key: Any, neox: bool) -> bool:
        if generic is None and neox and rope.head_size == rope.rotary_dim == 128:
            if not has_buffer:  # each rope then keeps its own rows
                return _is_beyond_both_paths(rope, query, key)
            return _is_faulty_on_shared_buffer(rope, positions, query, key, neox)
        keeps_neox_rows = not has_buffer and neox != rope.is_neox_style
        is_cut_wrongly = not has_buffer and rope.rotary_dim < rope.head_size
        if keeps_neox_rows or is_cut_wrongly or lacks_op:
            return True
        return _is_beyond_both_paths(rope, query, key) or query.dtype != torch.float16

    def note(rope: Any) -> None:
        _first_table.note(ops, rope)
        mispaired = has_buffer and not rope.is_neox_style and _is_on_shared_buffer(rope)
        unfilled = has_buffer and (_may_be_stale(rope) or ops._cos is None)
        if mispaired or not rope._has_first_table:
            target.acted(changes_keys=True, rope=rope)
        elif unfilled or rope.cos_sin_cache.dtype == torch.bfloat16:
            target.acted(changes_keys=False, rope=rope)

    _diversion.divert_plain(target, on_generic_path)
    _diversion.prepare_plain(target, note)
    _first_table.guard_buffer(target, PREPARED)


def apply_to_310p(target: Target) -> None:
    _diversion.require_chip(on_310p=True)
    _diversion.divert_plain(target, _is_faulty_on_shared_buffer, "AscendRotaryEmbedding310")


def _is_faulty_on_shared_buffer(
    rope: Any, positions: Any, query: Any, key: Any, neox: bool
) -> bool:
    if _is_beyond_both_paths(rope, query, key):
        return True
    if not _is_on_shared_buffer(rope):
        return bool(query.dtype != torch.float16)
    if not neox or _may_be_stale(rope) or not PREPARED.matches(positions):
        return True
    cos = sys.modules[OPS]._cos_slice
    return bool(cos is None or cos.dtype != query.dtype)


def _is_on_shared_buffer(rope: Any) -> bool:
    return bool(rope.rotary_dim == (128 if rope.head_size == rope.rotary_dim else 64))


def _may_be_stale(rope: Any) -> bool:
    """From 0.23 the drafter raises a flag that has every call refresh the buffer."""
    return bool(rope._speculating and not hasattr(rope, "_is_drafting_update_enabled"))


def _is_beyond_both_paths(rope: Any, query: torch.Tensor, key: torch.Tensor | None) -> bool:
    first = getattr(rope, "_has_first_table", False)
    return not first or key is None or query.shape[0] == 0 or query.dtype == torch.bfloat16
