"""Keeps GPT-J pairing away from MRoPE's Triton kernel, which pairs as NeoX whatever it is told."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches._dispatch import dispatched_to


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
