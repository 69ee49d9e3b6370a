"""How the probes build a rope that takes the HPU path, and judge what it returns."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from rope_shim.core.packages import locate
from rope_shim.patches import testbed
from rope_shim.patches.gaudi import vendor
from rope_shim.rotary import reference

HEAD_SIZE, LENGTH = 32, 128
FREQS = reference.frequencies(HEAD_SIZE, 10000)
# Every line gathers for linear scaling on each call, so nothing here can be stale.
LINEAR = {"rope_type": "linear", "factor": 2.0}


def make_rope(parameters: dict[str, Any], **options: Any) -> Any:
    if locate(vendor.PLUGIN):
        importlib.import_module(vendor.PLUGIN)
    return testbed.make_rope(HEAD_SIZE, LENGTH, parameters, **options)


def error(
    rope: Any,
    positions: torch.Tensor,
    freqs: torch.Tensor = FREQS,
    *,
    offsets: torch.Tensor | None = None,
    gain: float = 1.0,
) -> float:
    """Calls the rope as a Gaudi runner does, with q and k shaped like the positions."""
    inputs = [testbed.noise(*positions.shape, heads * HEAD_SIZE, seed=heads) for heads in (2, 1)]
    outputs = rope(positions, *(each.clone() for each in inputs), offsets)
    if offsets is not None:
        positions = positions + offsets.view(positions.shape)
    return max(
        reference.relative_error(
            got, reference.rotate(each, positions, freqs, HEAD_SIZE, gain=gain)
        )
        for got, each in zip(outputs, inputs)
    )
