"""Lets a query be rotated alone on the 910B and A3, as Gemma 4's draft does."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.ascend import plain_class_names
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.ascend import _diversion


def apply(target: Target) -> None:
    _diversion.require_chip(on_310p=False)
    target.wrap(f"{plain_class_names(target.module)[0]}.forward_oot")(_with_spare_key)
    target.wrap("MRotaryEmbedding.forward")(_with_spare_key)


def _with_spare_key(
    original: Function,
    rope: Any,
    positions: Any,
    query: Any,
    key: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    if key is not None:
        return original(rope, positions, query, key, *more, **options)
    spare = query.new_zeros(query.shape[0], rope.head_size)
    return original(rope, positions, query, spare, *more, **options)[0], None
