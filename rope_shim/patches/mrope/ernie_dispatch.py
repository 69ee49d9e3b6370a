"""Keeps ERNIE-4.5-VL's rope on its own torch path on CPU, ROCm and XPU."""

from __future__ import annotations

import importlib

import torch

from rope_shim.core.packages import locate
from rope_shim.core.swaps import Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import DEVICE_METHODS, dispatched_to, use_torch_path
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm

MODULE = "vllm.model_executor.layers.rotary_embedding.ernie45_vl_rope"
CLASS = "Ernie4_5_VLRotaryEmbedding"


def apply(target: Target) -> None:
    use_torch_path(target, CLASS)
    acts_when_built(target, CLASS, lambda rope: dispatched_to(rope) in DEVICE_METHODS)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import testbed

    if locate(MODULE) is None:
        raise NotApplicable("this release has no ERNIE-4.5-VL")
    build = getattr(importlib.import_module(MODULE), CLASS)
    rope = build(32, 32, 64, 10000, False, torch.float32, mrope_section=[6, 6, 4])
    positions, query = testbed.spread_positions(64, 3, 8), testbed.noise(8, 64)
    axes = [1, 2] * 6 + [0] * 4  # height and width take turns, and time comes last
    freqs = reference.frequencies(32, 10000)
    want = reference.rotate(query, positions, freqs, 32, neox=False, axes=axes)
    with defect_if_raises(TypeError):
        got, _ = rope.forward_cpu(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))
