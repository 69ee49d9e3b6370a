"""Eager MRoPE's forward. On the CPU, all the layers of a pass share one cos and sin table.

Being in one pass is not proof enough: some drafters update positions in place inside it, and
inference tensors keep no version. So the values are compared, which on any other device would
make the host wait. The table lives on vLLM's forward context, and goes when the pass ends.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

import torch
from torch.compiler import is_compiling

from rope_shim.core.swaps import Function
from rope_shim.devices.vllm_kernel import VllmKernel
from rope_shim.patches import _fused
from rope_shim.rotary.sections import column_axes

BACKEND = VllmKernel()
# Up to here the count of ops decides the time, and reading value by value takes the fewest.
_FEW_TOKENS = 8


def forward(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps MRoPE's `forward`. One token takes microseconds, so it is kept to one frame."""
    # Inductor fuses the stock code with its neighbours, which an opaque kernel prevents.
    if is_compiling() or not getattr(rope, "_fused", False):
        return original(rope, *args, **kwargs)
    context = sys.modules["vllm.forward_context"]._forward_context
    if context is None or kwargs or len(args) != 3 or args[2] is None or not args[0].is_cpu:
        return _fused.forward(BACKEND, rope, *args, **kwargs)

    positions, query, key = args
    cache = rope._buffers["cos_sin_cache"]  # the attribute would go through a slow __getattr__
    values = positions.tolist()
    call = values, query.shape, query.stride(), query.dtype, key.shape, key.stride(), key.dtype
    try:
        its_cache, its_call, turn = context._rope_shim_tables[rope]
    except (AttributeError, KeyError):
        its_cache = its_call = None
    if its_cache is not cache or its_call != call:
        table = _gather(rope, cache, positions, query)
        turn = BACKEND.bind(table, query, key, rope.head_size, rope.is_neox_style)
        vars(context).setdefault("_rope_shim_tables", {})[rope] = cache, call, turn
    return turn(query, key)


def _gather(
    rope: Any, cache: torch.Tensor, positions: torch.Tensor, query: torch.Tensor
) -> torch.Tensor:
    if positions.ndim == 1 or positions.shape[1] > _FEW_TOKENS or not cache.is_cpu:
        return _fused.table_for(rope, positions, query)
    axes = _column_axes(tuple(rope.mrope_section), getattr(rope, "mrope_interleaved", False))
    return cache.gather(0, positions.index_select(0, axes).long().T).to(query.dtype)


@lru_cache(maxsize=8)
def _column_axes(sections: tuple[int, ...], interleaved: bool) -> torch.Tensor:
    return torch.tensor(column_axes(sections, interleaved), device="cpu")
