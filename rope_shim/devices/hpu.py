"""Gaudi's fused `apply_rotary_pos_emb`, from habana_frameworks."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from rope_shim.devices.backend import Layout, Pair, WideningBackend


class HpuKernel(WideningBackend):
    """Returns new tensors. It keeps no state and reads no value, so an HPU graph can replay it."""

    def __init__(self) -> None:
        super().__init__()
        self._kernels: Any = None

    def check_ahead(self, device: torch.device, layout: Layout) -> bool:
        """The one-time check. Call it as a rope is built."""
        return super().check(device, layout)

    def check(self, device: torch.device, layout: Layout) -> bool:
        """Never runs the check: a call may be in a capture, or a warm-up that computes nothing."""
        return self._trusted.get(layout, False)

    def covers(self, device: torch.device, layout: Layout) -> bool:
        try:
            self._kernels = importlib.import_module("habana_frameworks.torch.hpex.kernels")
        except ImportError:
            return False
        # Gaudi 1 has no float16, which the check finds out.
        return layout[0] in (torch.float32, torch.bfloat16, torch.float16)

    def widen(self, table: torch.Tensor, neox: bool) -> Pair:
        cos, sin = (
            torch.stack((half, half), dim=-2 if neox else -1).reshape(-1, 1, table.shape[1])
            for half in table.chunk(2, dim=-1)
        )
        return cos, sin

    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
        wide: Pair | None = None,
    ) -> Pair:
        width = table.shape[1]
        modes = self._kernels.RotaryPosEmbeddingMode
        mode = modes.BLOCKWISE if neox else modes.PAIRWISE
        # A float32 table would make the kernel's output float32 too.
        cos, sin = wide or self.widen(table.to(query.dtype), neox)

        def turn(vectors: torch.Tensor) -> torch.Tensor:
            heads = vectors.reshape(table.shape[0], -1, head_size)
            turned = self._kernels.apply_rotary_pos_emb(heads[..., :width], cos, sin, None, 0, mode)
            if width < head_size:
                turned = torch.cat((turned, heads[..., width:]), dim=-1)
            return turned.reshape(vectors.shape)

        return turn(query), turn(key)
