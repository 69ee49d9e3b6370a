"""vLLM's own fused `rotary_embedding` kernel, which its CPU, CUDA, ROCm and XPU builds have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from rope_shim.devices.backend import Backend, Layout, Pair, QueryAndKey

# The CPU kernel stores 8 values at a time, and kills the process if they are not aligned.
_VECTOR, _BYTES = 8, 16


class VllmKernel(Backend):
    """Works in place. The table stands in for the cache, so token i has position i."""

    def __init__(self) -> None:
        super().__init__()
        self._kernel: Any = None

    def covers(self, device: torch.device, layout: Layout) -> bool:
        if not hasattr(torch.ops._C, "rotary_embedding"):
            return False
        op = torch.ops._C.rotary_embedding.default
        self._kernel = getattr(op, "_op", op)  # one Python frame fewer
        # A CUDA build has the op, and no CPU kernel behind it.
        built = torch._C._dispatch_has_kernel_for_dispatch_key(
            "_C::rotary_embedding", device.type.upper()
        )
        dtype, head_size, width, _ = layout
        aligned = head_size % _VECTOR == 0 and width % (2 * _VECTOR) == 0
        return built and aligned and dtype in (torch.float32, torch.float16, torch.bfloat16)

    def fits(self, query: torch.Tensor, key: torch.Tensor, layout: Layout) -> bool:
        return _are_apart_and_aligned(query, key) and _owns_rows(query) and _owns_rows(key)

    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
    ) -> Pair:
        rows = torch.arange(0, table.shape[0], device=table.device)
        self._kernel(rows, query, key, head_size, table, neox)
        return query, key

    def bind(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
    ) -> Callable[[torch.Tensor, torch.Tensor], QueryAndKey]:
        """`rotate` for many calls with these shapes, strides and dtypes, judged only once.

        For one token, judging a call takes as long as the kernel does.
        """
        on_kernel = self.takes(table, query, key, head_size, neox)
        kernel, rows = self._kernel, torch.arange(0, table.shape[0], device=table.device)

        def turn(query: torch.Tensor, key: torch.Tensor) -> QueryAndKey:
            at_query, at_key = query.data_ptr(), key.data_ptr()  # all that may differ
            if on_kernel and at_query != at_key and not (at_query | at_key) % _BYTES:
                kernel(rows, query, key, head_size, table, neox)
                return query, key
            return self.rotate(table, query, key, head_size, neox)

        return turn


def _are_apart_and_aligned(query: torch.Tensor, key: torch.Tensor) -> bool:
    at_query, at_key = query.data_ptr(), key.data_ptr()
    return bool(at_query != at_key and (at_query | at_key) % _BYTES == 0)


def _owns_rows(vectors: torch.Tensor) -> bool:
    """The kernel follows only the stride between tokens, and would turn shared memory twice."""
    between_tokens, between_values = vectors.stride()
    apart = between_tokens >= vectors.shape[1] and between_tokens % _VECTOR == 0
    return bool(between_values == 1 and apart)
