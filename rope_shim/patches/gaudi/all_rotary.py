"""Runs every plain rope and MRoPE on our back end, which keeps no prepared rows at all."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import testbed
from rope_shim.patches.gaudi import trial, vendor
from rope_shim.probing import Finding
from rope_shim.rotary import reference


def apply(target: Target) -> None:
    def on_backend(original: Function, *args: Any, **kwargs: Any) -> Any:
        return vendor.on_backend(*args, **kwargs)

    vendor.on_each_rope(target, vendor.check_kernel)
    # The plugin's DeepSeek class also reshapes the key for its attention.
    for path in vendor.kernel_callers(target, without=("Deepseek",)):
        target.wrap(path)(on_backend)


@testbed.vllm_context("all")
def probe() -> Finding:
    """A float32 table, by which the vendor's path turns a bfloat16 query into float32."""
    rope = trial.make_rope(trial.LINEAR)
    positions = testbed.spread_positions(100, 2, 3)
    query = testbed.noise(2, 3, 2 * trial.HEAD_SIZE).to(torch.bfloat16)
    got, _ = rope(positions, query, query.clone())
    if got.dtype != query.dtype:
        return Finding.check(False, f"a {query.dtype} query came back as {got.dtype}")
    want = reference.rotate(query, positions, trial.FREQS / 2, trial.HEAD_SIZE)
    return Finding.measured(reference.relative_error(got, want), limit=0.02)
