"""One cos and sin table for all the layers of a forward pass, for positions on the CPU.

Being in one pass is not proof enough: some drafters update positions in place inside it, and
inference tensors keep no version. So the values are compared, which on any other device would
make the host wait. The table lives on vLLM's forward context, and goes when the pass ends.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.devices.backend import QueryAndKey
from rope_shim.devices.vllm_kernel import VllmKernel
from rope_shim.patches import fused


def forward(
    backend: VllmKernel,
    context: Any,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
) -> QueryAndKey:
    tables = context.__dict__.setdefault("_rope_shim_tables", {})
    cache = rope._buffers["cos_sin_cache"]  # the attribute would go through a slow __getattr__
    form = (query.shape, query.stride(), query.dtype, key.shape, key.stride(), key.dtype)
    if rope in tables:
        its_cache, its_form, its_positions, turn = tables[rope]
        if its_cache is cache and its_form == form and its_positions.equal(positions):
            return turn(query, key)  # type: ignore[no-any-return]
    table = fused.table_for(rope, positions, query)
    turn = backend.bind(table, query, key, rope.head_size, rope.is_neox_style)
    tables[rope] = cache, form, positions.clone(), turn
    return turn(query, key)
