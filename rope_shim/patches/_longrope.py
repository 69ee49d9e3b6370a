"""What the two ways of choosing LongRoPE's table share."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat import features
from rope_shim.compat.get_rope import Call
from rope_shim.compat.serving import served_length
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target

CLASS = "Phi3LongRoPEScaledRotaryEmbedding"


def require_stock_forward(target: Target) -> None:
    if not features.longrope_has_stock_forward(target.module):
        raise StandDown("this build has its own LongRoPE")


def tell_apart_by_length(call: Call) -> None:
    """A second engine in this process may serve another length, and must not get this rope."""
    if call.spec.kind == "longrope":
        call.tell_apart(served_length())


def with_table(
    original: Function, rope: Any, use_long: Any, positions: Any, query: Any, key: Any, offsets: Any
) -> Any:
    """Runs vLLM's forward on rows of our choice. The long table follows the short one.

    That forward picks a table from `positions` and then adds `offsets`, so it is given zeros
    to pick from and the rows as offsets.
    """
    rows = positions + use_long * rope.original_max_position_embeddings
    rows = rows if offsets is None else rows + offsets
    return original(rope, torch.zeros_like(positions), query, key, rows)
