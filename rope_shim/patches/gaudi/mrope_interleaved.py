"""Runs interleaved MRoPE on our back end, where the plugin would read its sections as chunks."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.get_rope import Phase, on_get_rope
from rope_shim.compat.signatures import mentions
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.gaudi import _backend


def apply(target: Target) -> None:
    def check_kernel(rope: Any) -> None:
        if getattr(rope, "mrope_interleaved", False):
            _backend.prepare(rope)
            target.acted(changes_keys=True, rope=rope)

    on_get_rope(target, lambda call: call.then(check_kernel), Phase.DEVICE)


def apply_to_plugin(target: Target) -> None:
    if mentions(target.module.HPUMRotaryEmbedding.forward_oot, "mrope_interleaved"):
        raise StandDown("this vllm-gaudi reads mrope_interleaved")

    @target.wrap("HPUMRotaryEmbedding.forward_oot")
    def forward(original: Function, rope: Any, positions: torch.Tensor, *a: Any, **k: Any) -> Any:
        faulty = rope.mrope_interleaved and positions.ndim > 1
        return (_backend.on_backend if faulty else original)(rope, positions, *a, **k)
