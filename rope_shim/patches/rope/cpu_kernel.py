"""Flattens a query of [tokens, heads, width], whose heads the CPU's kernel takes for tokens."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat import serving
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import dispatched_to

_WHAT = "queries flattened for the CPU's kernel"


def apply(target: Target) -> None:
    @target.wrap("rotary_embedding")
    def flattened(
        original: Function, positions: Any, query: Any, key: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not (query.is_cpu and query.shape[:-2] == positions.shape):
            return original(positions, query, key, *args, **kwargs)
        flat = [_flat(each, positions) for each in (query, key)]
        result = original(positions, *flat, *args, **kwargs)
        for given, turned in zip((query, key), flat):  # the kernel works in place
            if given is not None:
                given.copy_(turned.view_as(given))
        if not (torch.compiler.is_compiling() or target.has_acted):  # a model that was not foreseen
            target.acted(changes_keys=True, what=_WHAT)
        return result


def _flat(vectors: Any, positions: Any) -> Any:
    if vectors is None:
        return None
    return vectors.clone(memory_format=torch.contiguous_format).flatten(positions.ndim)


def foresee(target: Target) -> None:
    """Latent attention passes that shape, and KV stores must be told before it does."""
    plain = target.module.RotaryEmbedding

    def is_affected(rope: Any) -> bool:
        is_plain = all(
            getattr(type(rope), n) is getattr(plain, n) for n in ("forward", "forward_native")
        )
        on_kernel = is_plain and dispatched_to(rope) != "forward_native"
        return on_kernel and bool(serving.current_config().model_config.use_mla)

    acts_when_built(target, "RotaryEmbedding", is_affected, changes_keys=True, what=_WHAT)
