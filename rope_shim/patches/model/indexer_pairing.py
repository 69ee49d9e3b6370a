"""Has DeepSeek-V3.2's indexer pair halves, where it is handed a rope that pairs neighbours."""

from __future__ import annotations

from functools import partial
from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("DeepseekV2MLAAttention.__init__")
    def with_hook(original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        config = arguments(original, layer, *args, **kwargs)["config"]
        says_neighbours = getattr(config, "indexer_rope_interleave", False)
        if layer.indexer is not None and not (layer.rotary_emb.is_neox_style or says_neighbours):
            layer.indexer.register_forward_pre_hook(_swap_rope)
            target.acted(changes_keys=True, what="the indexer pairs halves")


def _swap_rope(indexer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    pairs_neighbours = getattr(args[3], "is_neox_style", None) is False
    return (*args[:3], partial(_by_halves, args[3])) if pairs_neighbours else args


def _by_halves(rope: Any, positions: Any, query: Any, key: Any) -> tuple[Any, ...]:
    """Makes each pair neighbours for the turn, so that no second table is needed."""
    zipped = [each.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2) for each in (query, key)]
    turned = rope(positions, zipped[0], zipped[1])
    return tuple(each.unflatten(-1, (-1, 2)).transpose(-1, -2).flatten(-2) for each in turned)
