"""Rebuilds the tables when dynamic scaling changes the frequencies, up or back down."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.gaudi import optimum_ropes
from rope_shim.probing import Finding


def apply(target: Target) -> None:
    @target.wrap(f"{optimum_ropes.class_in(target)}._dynamic_frequency_update")
    def with_tables(original: Function, rope: Any, seq_len: int, device: Any) -> None:
        before = rope.max_seq_len_cached
        original(rope, seq_len, device)
        if rope.max_seq_len_cached != before:
            rope._set_cos_sin_cache(rope.max_seq_len_cached, device, rope._cos_cached.dtype)


def probe() -> Finding:
    config = optimum_ropes.config({"rope_type": "dynamic", "factor": 4.0})
    return Finding.measured(optimum_ropes.error(config, 200, 100))
