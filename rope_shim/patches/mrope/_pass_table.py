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
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from rope_shim.core.swaps import Function
from rope_shim.devices.vllm_kernel import VllmKernel
from rope_shim.patches import _fused
from rope_shim.rotary.sections import column_axes

BACKEND = VllmKernel()
# Up to here the count of ops decides the time, and reading value by value takes the fewest.
_FEW_TOKENS = 8
_INDEX_TYPES = (torch.int64, torch.int32)
_has_dispatch_mode = torch._C._len_torch_dispatch_stack
_jit_trace = torch._C._get_tracing_state
_in_functorch = torch._C._are_functorch_transforms_active


def forward(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps MRoPE's `forward`. One token takes microseconds, so it is kept to one frame.

    It takes only plain tensors that are really being computed on. All else goes to vLLM's code.
    """
    # Inductor fuses the stock code with its neighbours, which an opaque kernel prevents.
    if is_compiling() or kwargs or len(args) != 3 or not getattr(rope, "_fused", False):
        return original(rope, *args, **kwargs)
    positions, query, key = args
    if (
        not (type(positions) is type(query) is type(key) is Tensor)
        or query.requires_grad
        or key.requires_grad
        or _jit_trace()
        or _in_functorch()
        or forward_ad._current_level >= 0
        or (_has_dispatch_mode() and _is_tracing())
    ):
        return original(rope, *args)
    cache = rope._buffers["cos_sin_cache"]  # the attribute would go through a slow __getattr__
    context = sys.modules["vllm.forward_context"]._forward_context
    if context is None or not positions.is_cpu:
        if not _is_ordinary(rope, cache, *args):
            return original(rope, *args)
        return _fused.forward(BACKEND, rope, *args)

    values = positions.tolist(), positions.dtype
    call = values, query.shape, query.stride(), query.dtype, key.shape, key.stride(), key.dtype
    try:
        its_cache, its_call, turn = context._rope_shim_tables[rope]
    except (AttributeError, KeyError):
        its_cache = its_call = None
    if its_cache is not cache or its_call != call:
        turn = None
        if _is_ordinary(rope, cache, *args):
            table = _gather(rope, cache, positions, query)
            turn = BACKEND.bind(table, query, key, rope.head_size, rope.is_neox_style)
        vars(context).setdefault("_rope_shim_tables", {})[rope] = cache, call, turn
    return turn(query, key) if turn else original(rope, *args)


def _is_tracing() -> bool:
    """A mode that only watches, such as a profiler's, leaves the values real."""
    keys = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)))


def _is_ordinary(rope: Any, cache: Tensor, positions: Tensor, query: Tensor, key: Tensor) -> bool:
    if positions.dtype not in _INDEX_TYPES or type(cache) is not Tensor or cache.requires_grad:
        return False
    if not positions.device == query.device == key.device or query.is_meta:
        return False
    shape, sections = positions.shape, rope.mrope_section
    if len(shape) != 1 and not (len(shape) == 2 and sections and shape[0] == len(sections)):
        return False
    if query.dtype != key.dtype or not query.shape[:1] == key.shape[:1] == shape[-1:]:
        return False
    # Elsewhere, looking at the values would make the host wait, so the gather allows for them.
    return not positions.is_cpu or (shape[-1] > 0 and positions.min().item() >= 0)


def _gather(rope: Any, cache: Tensor, positions: Tensor, query: Tensor) -> Tensor:
    if positions.ndim == 1 or positions.shape[1] > _FEW_TOKENS or not cache.is_cpu:
        return _fused.table_for(rope, positions, query)
    axes = _column_axes(tuple(rope.mrope_section), getattr(rope, "mrope_interleaved", False))
    return cache.gather(0, positions.index_select(0, axes).long().T).to(query.dtype)


@lru_cache(maxsize=8)
def _column_axes(sections: tuple[int, ...], interleaved: bool) -> Tensor:
    return torch.tensor(column_axes(sections, interleaved), device="cpu")
