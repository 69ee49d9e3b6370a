"""Measures the memory that cutting a model's tables saves."""

from __future__ import annotations

import torch

from rope_shim.checking.scores.miniature import Miniature
from rope_shim.harness.switches import switched_off

CUTTER = "rope.table-size"


def bytes_saved(miniature: Miniature) -> int:
    """In each worker. A miniature's tables have their full size."""
    cut = _table_bytes(miniature)
    with switched_off(CUTTER):
        return _table_bytes(miniature) - cut


def _table_bytes(miniature: Miniature) -> int:
    """In the server's own type, on which it depends whether a table is worth cutting."""
    model, usual = miniature.in_vllm(miniature.dtype), torch.get_default_dtype()
    torch.set_default_dtype(miniature.dtype)
    try:
        model.build()
    finally:
        torch.set_default_dtype(usual)
    return sum(table.nbytes for rope in model.ropes for table in rope.buffers())
