"""Keeps ERNIE-4.5-VL's rope on its own torch path on CPU, ROCm and XPU."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import DEVICE_METHODS, dispatched_to, use_torch_path

CLASS = "Ernie4_5_VLRotaryEmbedding"


def apply(target: Target) -> None:
    use_torch_path(target, CLASS)
    acts_when_built(target, CLASS, lambda rope: dispatched_to(rope) in DEVICE_METHODS)
