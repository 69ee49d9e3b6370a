"""Runs one of vLLM's ropes on a back end: gather a per-token table, then hand it to the kernel."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.devices.backend import Backend, QueryAndKey
from rope_shim.patches._dispatch import dispatched_to
from rope_shim.rotary.table import gather


def prepare(backend: Backend, rope: Any) -> None:
    """Checks the kernel for a rope that was just built, which is before any trace or capture."""
    cache = rope.cos_sin_cache
    backend.check(cache.device, (cache.dtype, rope.head_size, cache.shape[1], rope.is_neox_style))


def wants_kernel(rope: Any) -> bool:
    """False where vLLM's `custom_ops` setting asks for the torch path."""
    return dispatched_to(rope) != "forward_native"


def forward(
    backend: Backend,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    is_neox_style_override: bool | None = None,
) -> QueryAndKey:
    """Gathers on every call, so it cannot be stale."""
    rows = positions if offsets is None else positions + offsets
    table = table_for(rope, rows, query, may_be_negative=hasattr(rope, "mrope_section"))
    neox = rope.is_neox_style if is_neox_style_override is None else is_neox_style_override
    return backend.rotate(table, query, key, rope.head_size, neox)


def table_for(
    rope: Any, positions: torch.Tensor, query: torch.Tensor, *, may_be_negative: bool = False
) -> torch.Tensor:
    cache = rope.cos_sin_cache
    if cache.device != query.device:
        cache = cache.to(query.device)
        if not torch.compiler.is_compiling():
            rope.cos_sin_cache = cache
    sections = getattr(rope, "mrope_section", None)
    interleaved = getattr(rope, "mrope_interleaved", False)
    return gather(cache, positions, sections, interleaved, may_be_negative).to(query.dtype)
