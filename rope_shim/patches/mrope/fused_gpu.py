"""Sends eager MRoPE to vLLM's fused kernel on CUDA, ROCm and XPU, in place of Triton."""

from rope_shim.core.swaps import Target
from rope_shim.patches.mrope import _fused_kernel


def apply(target: Target) -> None:
    _fused_kernel.install(target)
