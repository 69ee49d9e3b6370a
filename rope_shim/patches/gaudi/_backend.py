"""Runs a rope on our HPU back end, in the shapes that Gaudi's runners use."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.devices.backend import QueryAndKey
from rope_shim.devices.hpu import HpuKernel
from rope_shim.patches import _shared_rows

BACKEND = HpuKernel()


def prepare(rope: Any) -> None:
    """Call it as the model is built."""
    _shared_rows.allow(rope)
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
    if offsets is not None:
        positions = _flat(positions) + offsets_like(_flat(positions), offsets)
    return _shared_rows.forward(BACKEND, rope, positions, query, key, rope.is_neox_style, _rows)


def _flat(positions: torch.Tensor) -> torch.Tensor:
    """The plugin's MRoPE decodes with [3, tokens, 1]."""
    return positions.flatten(1) if positions.ndim == 3 else positions


def _rows(positions: torch.Tensor) -> torch.Tensor:
    """The plugin pads with -1, and those tokens' results are never read."""
    return _flat(positions).clamp(min=0)


def offsets_like(positions: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """Offsets come flat or shaped, and one for each token or for each sequence."""
    if offsets.numel() == positions.numel():
        return offsets.reshape(positions.shape)
    per_token = offsets.reshape(-1, 1) if positions.shape[0] == offsets.numel() else offsets
    return per_token.expand(positions.shape)
