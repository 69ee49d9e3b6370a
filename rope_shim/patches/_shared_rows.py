"""Gathers cos and sin once in a forward pass, for all the layers that use one rope.

Comparing the positions' values would make the host wait. So rows are shared only between calls
that pass the very same tensor, and never beside a draft, which may update it in place. They live
on vLLM's forward context, and go when the pass ends. A graph that is being captured never takes
rows from outside the capture, so its replay gathers again.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from rope_shim.compat.serving import is_speculating
from rope_shim.devices.backend import Pair, QueryAndKey, WideningBackend
from rope_shim.patches import _fused


def allow(rope: Any) -> None:
    """Call it as the model is built. A rope that was once given to a draft never shares."""
    rope._shares_rows = getattr(rope, "_shares_rows", True) and not is_speculating()


def forward(
    backend: WideningBackend,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None,
    neox: bool,
    tidy: Callable[[torch.Tensor], torch.Tensor] | None = None,
    **options: Any,
) -> QueryAndKey:
    """`tidy` turns the positions into rows of the table. `options` are the back end's."""

    def gather() -> tuple[torch.Tensor, Pair]:
        rows = tidy(positions) if tidy else positions
        table = _fused.table_for(rope, rows, query, may_be_negative=hasattr(rope, "mrope_section"))
        return table, backend.widen(table, neox)

    if not positions.numel():
        return query, key
    context = None if torch.compiler.is_compiling() else _forward_context()
    if context is None or not getattr(rope, "_shares_rows", False):
        table, wide = gather()
    else:
        edits = None if positions.is_inference() else positions._version
        use = backend, neox, query.dtype, edits, backend.is_capturing(query.device)
        kept = vars(context).setdefault("_rope_shim_rows", {})
        its_positions, its_use, rows = kept.get(rope, (None, None, None))
        if its_positions is not positions or its_use != use:
            rows = gather()
            kept[rope] = positions, use, rows
        table, wide = rows
    return backend.rotate(table, query, key, rope.head_size, neox, wide=wide, **options)


def _forward_context() -> Any:
    return getattr(sys.modules.get("vllm.forward_context"), "_forward_context", None)
