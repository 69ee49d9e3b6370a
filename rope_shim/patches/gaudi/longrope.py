"""Runs Phi-3's LongRoPE on vLLM's own torch path, with the batch flattened for it.

That path takes only 1-D positions. The fork's fused one takes a batch, but never moves on to the
long table, and no graph may look at the positions to learn whether that matters.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.serving import served_length
from rope_shim.core.swaps import Function, Target
from rope_shim.patches import _longrope
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches.gaudi import _backend

_CLASS = _longrope.CLASS


def apply(target: Target) -> None:
    if "forward_hpu" not in vars(getattr(target.module, _CLASS)):
        target.wrap(f"{_CLASS}.forward")(_flattened)
        acts_when_built(target, _CLASS)
        return
    target.wrap(f"{_CLASS}.forward_native")(_flattened)

    @target.wrap(f"{_CLASS}.__init__")
    def note_length(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        served = served_length() or rope.max_position_embeddings
        rope._stays_short = served <= rope.original_max_position_embeddings
        if not rope._stays_short:
            target.acted(changes_keys=True, rope=rope)

    @target.wrap(f"{_CLASS}.forward_hpu")
    def natively(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(rope, "_stays_short", False):
            return original(rope, *args, **kwargs)
        return rope.forward_native(*args, **kwargs)


def _flattened(
    original: Function,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> Any:
    if positions.ndim == 1 or key is None:
        return original(rope, positions, query, key, offsets)
    tokens = positions.numel()
    call = (
        positions.flatten().clamp(min=0),  # the plugin pads with -1
        query.reshape(tokens, -1),
        key.reshape(tokens, -1),
        None if offsets is None else _backend.offsets_like(positions, offsets).flatten(),
    )
    if hasattr(rope, "use_long_rope"):  # from 0.11.1, one table for the whole server
        new_query, new_key = original(rope, *call)
    else:
        # A row is a request. Left to itself, that path would switch them all for one long one.
        is_long = (positions >= rope.original_max_position_embeddings).any(-1, keepdim=True)
        use_long = is_long.expand_as(positions).flatten()
        new_query, new_key = _longrope.with_table(original, rope, use_long, *call)
    return new_query.reshape(query.shape), new_key.reshape(key.shape)
