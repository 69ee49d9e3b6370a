"""Drops the width that Jais 2 still passes to a `get_rope` that no longer takes one."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("get_rope")
    def without_width(original: Function, head_size: int, **kwargs: Any) -> Any:
        if kwargs.get("rotary_dim") == head_size and not features.get_rope_takes_width():
            del kwargs["rotary_dim"]
            target.acted(changes_keys=False)  # stock builds no model
        return original(head_size, **kwargs)
