"""Turns only part of each head in GLM-ASR's audio tower, as CUDA's kernel does by itself."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("GlmAsrEncoderAttention.__init__")
    def narrowed(original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        layer.apply_rotary_emb.forward = partial(_turn_part, layer.apply_rotary_emb.forward)
        target.acted(changes_keys=False)


def _turn_part(turn: Function, heads: Any, cos: Any, sin: Any) -> Any:
    width = 2 * cos.shape[-1]
    if width == heads.shape[-1] or heads.is_cuda:
        return turn(heads, cos, sin)
    return torch.cat((turn(heads[..., :width], cos, sin), heads[..., width:]), dim=-1)
