"""What back ends share: vLLM's whole contract, and no trust in a kernel until it is checked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Optional

import torch

from rope_shim.core.errors import describe
from rope_shim.core.log import logger
from rope_shim.rotary.rotate import rotate

Pair = tuple[torch.Tensor, torch.Tensor]
QueryAndKey = tuple[torch.Tensor, Optional[torch.Tensor]]
# dtype, head size, rotary width, and whether the pairing is NeoX's.
Layout = tuple[torch.dtype, int, int, bool]


class Backend(ABC):
    """Says which inputs its kernel covers, and calls it. The rest take the torch path."""

    def __init__(self) -> None:
        self._trusted: dict[Layout, bool] = {}

    @abstractmethod
    def covers(self, device: torch.device, layout: Layout) -> bool:
        """Whether the kernel is installed, and its contract includes this layout."""

    @abstractmethod
    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
    ) -> Pair:
        """Runs the kernel on `[tokens, heads * head_size]`, with at least one token."""

    def fits(self, query: torch.Tensor, key: torch.Tensor, layout: Layout) -> bool:
        """For a limit that depends on the call, such as the number of heads."""
        return True

    def is_capturing(self, device: torch.device) -> bool:
        runtime = getattr(torch, device.type, None)
        return bool(getattr(runtime, "is_current_stream_capturing", bool)())

    def check(self, device: torch.device, layout: Layout) -> bool:
        """Compares the kernel with the torch path, once for each layout, and says if it is used.

        Call it as a rope is built. Inside a trace or a capture it cannot run, and says no.
        """
        if layout not in self._trusted:
            if torch.compiler.is_compiling() or device.type == "meta" or self.is_capturing(device):
                return False
            self._trusted[layout] = self.covers(device, layout) and self._agrees(device, layout)
        return self._trusted[layout]

    def rotate(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor | None,
        head_size: int,
        neox: bool,
        **options: Any,
    ) -> QueryAndKey:
        """Takes q and k in any shape that starts with the tokens. It may overwrite them.

        `options` are for `launch`.
        """
        tokens = table.shape[0]
        if tokens == 0:
            return query, key
        flat_query = query.reshape(tokens, -1)
        # Most kernels insist on a key.
        flat_key = query.new_zeros(tokens, head_size) if key is None else key.reshape(tokens, -1)
        if self.takes(table, flat_query, flat_key, head_size, neox):
            call = table, flat_query, flat_key, head_size, neox
            flat_query, flat_key = self.launch(*call, **options)
        else:
            flat_query = rotate(table, flat_query, head_size, neox)
            flat_key = rotate(table.to(flat_key.dtype), flat_key, head_size, neox)
        return flat_query.reshape(query.shape), None if key is None else flat_key.reshape(key.shape)

    def takes(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
    ) -> bool:
        """Whether `launch` may be given exactly these tensors."""
        tokens, width = table.shape
        flat = query.ndim == key.ndim == 2 and query.shape[0] == key.shape[0] == tokens > 0
        if not flat or not table.dtype == query.dtype == key.dtype:
            return False
        if query.requires_grad or key.requires_grad or table.requires_grad:
            return False  # autograd sees nothing of what a kernel does in place
        layout = (query.dtype, head_size, width, neox)
        return self.check(query.device, layout) and self.fits(query, key, layout)

    def _agrees(self, device: torch.device, layout: Layout) -> bool:
        dtype, head_size, width, neox = layout
        try:
            # Scattered values that leave the random generator alone, strided like a model's qkv.
            # With a start, so that it is never taken for the positions of a table to resize.
            steps = torch.arange(0, 5 * 4 * head_size, dtype=torch.float32, device="cpu")
            qkv = (steps * steps).sin().view(5, -1).to(device, dtype)
            query, key, value = qkv.split([2 * head_size, head_size, head_size], dim=1)
            table = value[:, :width].contiguous()
            want = [rotate(table, each, head_size, neox) for each in (query, key)]
            got = self.launch(table, query, key, head_size, neox)
            # An accelerator queues its kernels, and may report a refusal only at a later call.
            getattr(getattr(torch, device.type, None), "synchronize", bool)()
            tolerance = max(8 * torch.finfo(dtype).eps, 1e-4)
            error = float((torch.cat(got, dim=1).float() - torch.cat(want, dim=1)).abs().max())
            if error <= tolerance:
                return True
            trouble = f"it differs from torch by {error:.2g}"
        except Exception as failure:
            trouble = describe(failure)
        logger.warning("not using %s for %s: %s", type(self).__name__, layout, trouble)
        return False


class WideningBackend(Backend):
    """Its kernel wants cos and sin as wide as a head. `launch` takes those ready made as `wide`."""

    @abstractmethod
    def widen(self, table: torch.Tensor, neox: bool) -> Pair: ...
