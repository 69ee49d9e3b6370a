"""Runs an MTP layer's `forward` with one set of positions for its mask and another for its block.

The mask is one line in the middle of `forward`, so it can be reached only through its input.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built


def mask_by(target: Target, layer_class: str, for_mask: Function) -> None:
    """The layer then zeroes the embeddings at which `for_mask(positions)` is 0."""
    acts_when_built(target, layer_class)

    @target.wrap(f"{layer_class}.forward")
    def with_other_mask(
        original: Function, layer: Any, input_ids: Any, positions: Any, *args: Any, **kwargs: Any
    ) -> Any:
        view = _LayerView(layer, positions)
        return original(view, input_ids, for_mask(positions), *args, **kwargs)


class _LayerView:
    """The layer for the length of one call. Nothing is written to the layer itself."""

    def __init__(self, layer: Any, positions: torch.Tensor) -> None:
        self._layer = layer
        self.mtp_block = _BlockView(layer.mtp_block, positions)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)


class _BlockView:
    def __init__(self, block: Any, positions: torch.Tensor) -> None:
        self._block, self._positions = block, positions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._block, name)

    def __call__(self, *, positions: torch.Tensor, **kwargs: Any) -> Any:
        return self._block(positions=self._positions, **kwargs)
