"""Keeps the draft's embedding at position 0.

The draft's tokens are shifted by one, so position 0 holds the prompt's second token. vLLM zeroes
it on purpose, and no gain from keeping it has been measured, so this is an opt-in.
"""

from __future__ import annotations

import torch

from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _masking


def apply(target: Target) -> None:
    _masking.mask_by(target, "DeepSeekMultiTokenPredictorLayer", _never_zero)


def apply_to_glm(target: Target) -> None:
    _masking.mask_by(target, "Glm4MoeMultiTokenPredictorLayer", _never_zero)


def apply_to_glm_lite(target: Target) -> None:
    _masking.mask_by(target, "Glm4MoeLiteMultiTokenPredictorLayer", _never_zero)


def apply_to_gpu_draft(target: Target) -> None:
    _masking.mask_by(target, "DeepseekV32MultiTokenPredictorLayer", _never_zero)


def _never_zero(positions: torch.Tensor) -> torch.Tensor:
    return positions.clamp(min=1)
