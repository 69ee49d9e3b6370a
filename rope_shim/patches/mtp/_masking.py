"""Runs an MTP layer's `forward` with one set of positions for its mask and another for its block.

The mask is one line in the middle of `forward`, so it can be reached only through its input.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built

# What a layer hands its positions on to: by name, or else as the second argument.
BLOCKS = ("mtp_block", "transformer_layer", "self_attn", "layers")


def mask_by(target: Target, layer_class: str, for_mask: Function) -> None:
    """The layer then zeroes the embeddings at which `for_mask(positions)` is 0."""
    acts_when_built(target, layer_class)
    forward = getattr(target.module, layer_class).forward
    at = list(inspect.signature(forward).parameters).index("positions") - 1

    @target.wrap(f"{layer_class}.forward")
    def with_other_mask(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        positions = kwargs["positions"] if "positions" in kwargs else args[at]
        view = _LayerView(layer, positions)
        return _call_with(for_mask(positions), at + 1, original, (view, *args), kwargs)


def _call_with(positions: Any, at: int, call: Function, args: Any, kwargs: Any) -> Any:
    if "positions" in kwargs:
        return call(*args, **{**kwargs, "positions": positions})
    return call(*args[:at], positions, *args[at + 1 :], **kwargs)


class _LayerView:
    """The layer for the length of one call. Nothing is written to the layer itself."""

    def __init__(self, layer: Any, positions: torch.Tensor) -> None:
        self._layer, self._positions = layer, positions

    def __getattr__(self, name: str) -> Any:
        part = getattr(self._layer, name)
        return _BlockView(part, self._positions) if name in BLOCKS else part


class _BlockView:
    def __init__(self, block: Any, positions: torch.Tensor) -> None:
        self._block, self._positions = block, positions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._block, name)

    def __getitem__(self, key: str) -> _BlockView:
        return _BlockView(self._block[key], self._positions)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call_with(self._positions, 1, self._block, args, kwargs)
