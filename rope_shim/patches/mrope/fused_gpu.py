"""Sends eager MRoPE to vLLM's fused kernel on CUDA, ROCm and XPU, in place of Triton."""

from rope_shim.compat import plugins
from rope_shim.core.swaps import Target
from rope_shim.patches.mrope import _fused_kernel
from rope_shim.probing import Finding


def apply(target: Target) -> None:
    _fused_kernel.install(target)


def probe() -> Finding:
    from rope_shim.probing.fixtures import mrope_kernels, testbed

    testbed.leave_to(plugins.KUNLUN)
    return mrope_kernels.measure_fused()
