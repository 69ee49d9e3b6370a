"""Gives eager MRoPE a fused kernel on the CPU, where vLLM has only its torch path."""

from rope_shim.core.swaps import Target
from rope_shim.patches.mrope import _fused_kernel


def apply(target: Target) -> None:
    _fused_kernel.install(target)
