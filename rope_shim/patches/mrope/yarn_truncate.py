"""Gives MRoPE the `truncate` setting that the YaRN code it borrows has come to read."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    if features.mrope_takes_truncate(target.module):
        raise StandDown("this build's MRoPE already takes `truncate`")

    @target.wrap("MRotaryEmbedding.__init__")
    def take_truncate(
        original: Function, rope: Any, *args: Any, truncate: bool = True, **kwargs: Any
    ) -> None:
        rope.truncate = truncate
        original(rope, *args, **kwargs)
        if rope.scaling_factor is not None:
            target.acted(changes_keys=False, rope=rope)  # stock has no keys: it crashes
