"""Runs a rope on our HPU back end, in the shapes that Gaudi's runners use."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.devices.backend import QueryAndKey
from rope_shim.devices.hpu import HpuKernel
from rope_shim.patches import _fused

BACKEND = HpuKernel()


def check_kernel(rope: Any) -> None:
    cache = getattr(rope, "cos_sin_cache", None)
    if cache is not None and cache.ndim == 2:
        # While a model is being built, the default dtype is that of its activations.
        for dtype in {cache.dtype, torch.get_default_dtype()}:
            layout = (dtype, rope.head_size, cache.shape[1], rope.is_neox_style)
            BACKEND.check_ahead(cache.device, layout)


def on_backend(
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> QueryAndKey:
    if positions.ndim == 3:  # the plugin's MRoPE decodes with [3, tokens, 1]
        positions = positions.flatten(1)
    if offsets is not None:
        positions = positions + offsets_like(positions, offsets)
    # The plugin pads with -1, and those tokens' results are never read.
    return _fused.forward(BACKEND, rope, positions.clamp(min=0), query, key)


def offsets_like(positions: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """Offsets come flat or shaped, and one for each token or for each sequence."""
    if offsets.numel() == positions.numel():
        return offsets.reshape(positions.shape)
    per_token = offsets.reshape(-1, 1) if positions.shape[0] == offsets.numel() else offsets
    return per_token.expand(positions.shape)
