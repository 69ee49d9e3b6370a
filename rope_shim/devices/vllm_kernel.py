"""vLLM's own fused `rotary_embedding` kernel, which its CPU, CUDA, ROCm and XPU builds have."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.devices.backend import Backend, Layout, Pair

# The CPU kernel stores 8 values at a time, and kills the process if they are not aligned.
_VECTOR = 8


class VllmKernel(Backend):
    """Works in place. The table stands in for the cache, so token i has position i."""

    def __init__(self) -> None:
        super().__init__()
        self._kernel: Any = None
        self._host_rows = torch.arange(0, device="cpu")

    def covers(self, device: torch.device, layout: Layout) -> bool:
        if not hasattr(torch.ops._C, "rotary_embedding"):
            return False
        self._kernel = torch.ops._C.rotary_embedding.default
        # A CUDA build has the op, and no CPU kernel behind it.
        built = torch._C._dispatch_has_kernel_for_dispatch_key(
            "_C::rotary_embedding", device.type.upper()
        )
        dtype, head_size, width, _ = layout
        aligned = head_size % _VECTOR == 0 and width % (2 * _VECTOR) == 0
        return built and aligned and dtype in (torch.float32, torch.float16, torch.bfloat16)

    def fits(self, query: torch.Tensor, key: torch.Tensor, layout: Layout) -> bool:
        # It follows the stride between tokens only, and would turn shared memory twice.
        at_query, at_key = query.data_ptr(), key.data_ptr()
        apart = at_query != at_key and (at_query | at_key) % (2 * _VECTOR) == 0
        return apart and _owns_rows(query) and _owns_rows(key)

    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
    ) -> Pair:
        self._kernel(self._rows(table), query, key, head_size, table, neox)
        return query, key

    def _rows(self, table: torch.Tensor) -> torch.Tensor:
        tokens = table.shape[0]
        if not table.is_cpu:  # a captured graph must own every address that it reads
            return torch.arange(tokens, device=table.device)
        rows = self._host_rows
        if rows.shape[0] != tokens:
            rows = self._host_rows = torch.arange(tokens, device="cpu")
        return rows


def _owns_rows(vectors: torch.Tensor) -> bool:
    between_tokens, between_values = vectors.stride()
    return bool(
        between_values == 1 and between_tokens >= vectors.shape[1] and between_tokens % _VECTOR == 0
    )
