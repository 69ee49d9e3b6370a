"""Cuts dynamic scaling's frequencies, one row a position, to the compiled length."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases
from rope_shim.patches.rbln import tables
from rope_shim.probing import Finding, defect_if_raises
from rope_shim.rotary import reference


def apply(target: Target) -> None:
    @target.wrap("ROPE_INIT_FUNCTIONS.dynamic")
    def one_row_a_position(original: Function, *args: Any, **kwargs: Any) -> Any:
        freqs, gain = original(*args, **kwargs)
        return freqs[: releases.arguments(original, *args, **kwargs)["seq_len"]], gain


def probe() -> Finding:
    config = tables.llama_config({"rope_type": "dynamic", "factor": 4.0})
    unscaled = reference.frequencies(tables.HEAD_SIZE, 10000)
    with defect_if_raises(RuntimeError):
        return Finding.measured(tables.error(config, 64, unscaled))
