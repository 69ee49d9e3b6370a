"""Keeps the table of Llama 4's vision rope complex, and its calls on the torch path."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import use_torch_path

CLASS = "Llama4VisionRotaryEmbedding"


def apply(target: Target) -> None:
    use_torch_path(target, CLASS)
    acts_when_built(target, CLASS, changes_keys=True)  # an image's tokens get other embeddings

    @target.wrap(f"{CLASS}._match_cos_sin_cache_dtype")
    def match_only_device(original: Function, rope: Any, query: torch.Tensor) -> None:
        if rope.cos_sin_cache.device != query.device:
            rope.cos_sin_cache = rope.cos_sin_cache.to(query.device)
