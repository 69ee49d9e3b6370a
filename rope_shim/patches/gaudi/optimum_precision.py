"""Grows the tables in float32.

`model.to(torch.bfloat16)` rounds the frequencies, and a table that grows later takes their dtype
for its positions and angles too. `original_inv_freq` is no buffer, so it escapes the cast.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    _patch(target, "GaudiRotaryEmbedding")


def apply_to_llama(target: Target) -> None:
    _patch(target, "GaudiLlamaRotaryEmbedding")


def _patch(target: Target, rope_class: str) -> None:
    @target.wrap(f"{rope_class}._set_cos_sin_cache")
    def in_float32(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        if rope.inv_freq.dtype in (torch.bfloat16, torch.float16):
            target.acted(changes_keys=True)
            rope.inv_freq = rope.original_inv_freq.to(rope.inv_freq.device, torch.float32)
        return original(rope, *args, **kwargs)
