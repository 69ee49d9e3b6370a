"""Lets a layer that shares another's KV cache rotate its query alone."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.patches import testbed
from rope_shim.patches.gaudi import trial, vendor
from rope_shim.probing import Finding, defect_if_raises
from rope_shim.rotary import reference


def apply(target: Target) -> None:
    callers = vendor.kernel_callers(target)
    insisting = [
        path
        for path, forward in callers.items()
        if inspect.signature(forward).parameters["key"].default is not None
    ]
    if callers and not insisting:
        raise StandDown("this HPU path already takes a missing key")
    for path in insisting:
        target.wrap(path)(_with_spare_key)


def _with_spare_key(
    original: Function,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> Any:
    if key is not None:
        return original(rope, positions, query, key, offsets)
    spare = torch.zeros_like(query[..., : rope.head_size])
    return original(rope, positions, query, spare, offsets)[0], None


@testbed.vllm_context("all")
def probe() -> Finding:
    rope = trial.make_rope(trial.LINEAR)
    positions, query = testbed.spread_positions(100, 2, 3), testbed.noise(2, 3, 2 * trial.HEAD_SIZE)
    want = reference.rotate(query, positions, trial.FREQS / 2, trial.HEAD_SIZE)
    with defect_if_raises(AttributeError):
        got, _ = rope(positions, query, None)
    return Finding.measured(reference.relative_error(got, want))
