"""Makes GLM-OCR's MTP mask work on flat positions.

It takes `positions[0]` for MRoPE's first axis. Of flat positions that is a single number, so a
batch that starts at 0 loses every embedding.
"""

from __future__ import annotations

import torch

from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _masking


def apply(target: Target) -> None:
    _masking.mask_by(target, "GlmOcrMultiTokenPredictorLayer", _with_axes)


def _with_axes(positions: torch.Tensor) -> torch.Tensor:
    return positions[None] if positions.ndim == 1 else positions
