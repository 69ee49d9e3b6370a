"""Keeps the draft's embedding at position 0.

The draft's tokens are shifted by one, so position 0 holds the prompt's second token. vLLM zeroes
it. Transformers does not, nor does any training code of the models' makers that could be read.
"""

from __future__ import annotations

import torch

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _masking


def apply(target: Target) -> None:
    own = vars(target.module).items()
    layers = [
        name
        for name, each in own
        if name.endswith("MultiTokenPredictorLayer") and each.__module__ == target.module.__name__
    ]
    if not layers:
        raise StandDown(f"{target.module.__name__} has no MTP layer of its own")
    _masking.mask_by(target, layers[0], _never_zero)


def apply_to_hy4(target: Target) -> None:
    _masking.mask_by(target, "HYV4MultiTokenPredictor", _never_zero)


def _never_zero(positions: torch.Tensor) -> torch.Tensor:
    return positions.clamp(min=1)
