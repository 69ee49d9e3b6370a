"""Keeps GPT-J pairing away from MRoPE's Triton kernel, which pairs as NeoX whatever it is told."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features, plugins
from rope_shim.core.errors import StandDown
from rope_shim.core.packages import locate
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import dispatched_to
from rope_shim.probing import Finding, NotApplicable, in_vllm


def apply(target: Target) -> None:
    if features.mrope_kernel_takes_pairing(target.module):
        raise StandDown("this build's kernel takes the pairing")

    @target.wrap("MRotaryEmbedding.forward_cuda")
    def by_pairing(original: Function, rope: Any, positions: Any, *args: Any, **kwargs: Any) -> Any:
        if rope.is_neox_style or positions.ndim == 1:
            return original(rope, positions, *args, **kwargs)
        return rope.forward_native(positions, *args, **kwargs)

    what = "GPT-J pairing kept from the Triton kernel"
    acts_when_built(target, "MRotaryEmbedding", _may_be_garbled, changes_keys=True, what=what)


def _may_be_garbled(rope: Any) -> bool:
    """Compiled or not, since an eager and a compiled node must be known to write the same keys.

    A store that stock vLLM filled does not say which of the two it ran.
    """
    from vllm.platforms import current_platform

    if rope.is_neox_style:
        return False
    return dispatched_to(rope) == "forward_cuda" or not current_platform.is_cpu()


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import mrope_kernels, testbed

    if not locate(mrope_kernels.MODULE) or not locate("triton.language"):
        raise NotApplicable("there is no Triton kernel for MRoPE here")
    testbed.leave_to(plugins.KUNLUN)
    sections = [2, 3, 3]
    rope = testbed.make_rope(16, 64, {"mrope_section": sections}, neox=False)
    positions, query = testbed.spread_positions(64, 3, 2), testbed.noise(2, 32)
    freqs, axes = reference.frequencies(16, 10000), reference.frequency_axes(sections)
    want = reference.rotate(query, positions, freqs, 16, neox=False, axes=axes)
    with mrope_kernels.runnable_triton_kernel():
        got, _ = rope.forward_cuda(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))
