"""Hands the HPU path the one form that every line takes: 2-D positions and flat offsets."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import testbed
from rope_shim.patches.gaudi import trial, vendor
from rope_shim.probing import Finding, defect_if_raises


def apply(target: Target) -> None:
    for path in vendor.kernel_callers(target, without=("MRotary",)):
        target.wrap(path)(_as_batch)


def _as_batch(
    original: Function,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> Any:
    if offsets is not None:
        offsets = vendor.offsets_like(positions, offsets).flatten()
    batch = positions.unsqueeze(0) if positions.ndim == 1 else positions
    return original(rope, batch, query, key, offsets)


@testbed.vllm_context("all")
def probe() -> Finding:
    rope, freqs = trial.make_rope(trial.LINEAR), trial.FREQS / 2
    batch = testbed.spread_positions(100, 2, 3)
    with defect_if_raises(IndexError, RuntimeError):
        errors = [trial.error(rope, batch.flatten(), freqs)]
        for positions in (batch, batch.flatten()):
            errors.append(trial.error(rope, positions, freqs, offsets=positions % 5))
    return Finding.measured(max(errors))
