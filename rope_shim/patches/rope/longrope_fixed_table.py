"""Chooses LongRoPE's table once, from `max_model_len`, as later releases do."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.get_rope import Phase, on_get_rope
from rope_shim.compat.serving import served_length
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches import _longrope
from rope_shim.rotary.spec import TRAINED


def apply(target: Target) -> None:
    _longrope.require_stock_forward(target)
    on_get_rope(target, _longrope.tell_apart_by_length, Phase.MATHS)

    @target.wrap(f"{_longrope.CLASS}.__init__")
    def choose(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        trained = arguments(original, rope, *args, **kwargs)[TRAINED]
        length = served_length()
        rope._use_long_table = None if length is None else length > trained
        if rope._use_long_table:
            target.acted(changes_keys=True, rope=rope, what="the long table throughout")
        original(rope, *args, **kwargs)

    @target.wrap(f"{_longrope.CLASS}.forward")
    def one_table(
        original: Function,
        rope: Any,
        positions: Any,
        query: Any,
        key: Any = None,
        offsets: Any = None,
    ) -> Any:
        if not getattr(rope, "_use_long_table", None):
            return original(rope, positions, query, key, offsets)
        return _longrope.with_table(original, rope, 1, positions, query, key, offsets)
