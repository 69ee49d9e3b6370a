"""Cuts dynamic scaling's frequencies, one row a position, to the compiled length."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("ROPE_INIT_FUNCTIONS.dynamic")
    def one_row_a_position(original: Function, *args: Any, **kwargs: Any) -> Any:
        freqs, gain = original(*args, **kwargs)
        rows = freqs[: arguments(original, *args, **kwargs)["seq_len"]]
        if len(rows) < len(freqs):
            target.acted(changes_keys=False)
        return rows, gain
