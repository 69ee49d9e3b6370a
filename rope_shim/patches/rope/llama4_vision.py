"""Keeps the table of Llama 4's vision rope complex, and its calls on the torch path."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import use_torch_path
from rope_shim.probing import Finding, in_vllm

CLASS = "Llama4VisionRotaryEmbedding"


def apply(target: Target) -> None:
    use_torch_path(target, CLASS)
    acts_when_built(target, CLASS, changes_keys=True)  # an image's tokens get other embeddings

    @target.wrap(f"{CLASS}._match_cos_sin_cache_dtype")
    def match_only_device(original: Function, rope: Any, query: torch.Tensor) -> None:
        if rope.cos_sin_cache.device != query.device:
            rope.cos_sin_cache = rope.cos_sin_cache.to(query.device)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import ropes, testbed

    side, head = 4, 16
    rope = ropes.rope_class(CLASS)(head, head // 2, side * side, 10000, False, torch.complex64)
    query = testbed.noise(1, side * side + 1, 1, head)
    # Half of each head turns by the patch's column and half by its row. The class token is last.
    patch = torch.arange(side * side)
    where = torch.nn.functional.pad(torch.stack((patch % side, patch // side)) + 1, (0, 1))
    freqs = reference.frequencies(head // 2, 10000).repeat(2)
    axes = [0] * (head // 4) + [1] * (head // 4)
    want = reference.rotate(query, where, freqs, head, neox=False, axes=axes)
    # On Gaudi it has a table that only the vendor's own method can read.
    own = (getattr(rope, n) for n in ("forward_oot", "forward_hpu") if n in vars(type(rope)))
    turn = next(own, rope)
    return Finding.measured(reference.relative_error(turn(query.clone(), query.clone())[0], want))
