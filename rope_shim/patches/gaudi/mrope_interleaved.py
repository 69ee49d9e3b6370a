"""Runs interleaved MRoPE on our back end, where the plugin would read its sections as chunks."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.gaudi import trial, vendor
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary import reference
from rope_shim.rotary.sections import frequency_axes


def apply(target: Target) -> None:
    vendor.on_each_rope(target, _check_kernel)
    if target.module.__name__ != vendor.PLUGIN:
        return
    if vendor.mentions(target.module.HPUMRotaryEmbedding.forward_oot, "mrope_interleaved"):
        raise StandDown("this vllm-gaudi reads mrope_interleaved")

    @target.wrap("HPUMRotaryEmbedding.forward_oot")
    def forward(original: Function, rope: Any, positions: torch.Tensor, *a: Any, **k: Any) -> Any:
        faulty = rope.mrope_interleaved and positions.ndim > 1
        return (vendor.on_backend if faulty else original)(rope, positions, *a, **k)


def _check_kernel(rope: Any) -> None:
    if getattr(rope, "mrope_interleaved", False):
        vendor.check_kernel(rope)


@testbed.vllm_context("all")
def probe() -> Finding:
    if not releases.accepts(
        releases.rotary_module().MRotaryEmbedding.__init__, "mrope_interleaved"
    ):
        raise NotApplicable("this vLLM has no interleaved MRoPE")
    sections = [6, 5, 5]
    rope = trial.make_rope({"mrope_section": sections, "mrope_interleaved": True})
    positions, query = testbed.spread_positions(100, 3, 6), testbed.noise(2, 3, 2 * trial.HEAD_SIZE)
    axes = frequency_axes(sections, interleaved=True)
    want = reference.rotate(query, positions, trial.FREQS, trial.HEAD_SIZE, axes=axes)
    got, _ = rope(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))
