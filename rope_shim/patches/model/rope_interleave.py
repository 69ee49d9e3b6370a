"""Has attention pair halves where `rope_interleave` or, for CogAgent, `original_rope` is false."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target

FLAG = "rope_interleave"
SITES = ("DeepseekV2Attention", "DeepseekV2MLAAttention", "AXK1Attention", "AXK1MLAAttention")


def apply(target: Target) -> None:
    on_get_rope(target, _pair_halves, Phase.MODEL)


def _pair_halves(call: Call) -> None:
    caller = call.caller
    if call.spec.neox or not caller:
        return
    if caller.is_one_of("GLMAttention") and getattr(caller.config, "original_rope", None) is False:
        call.amend(is_neox_style=True)
    if not caller.is_one_of(*SITES):
        return
    # Only there is the rope applied by the object itself: other homes have fused kernels.
    is_plain = caller.home.startswith("vllm.model_executor.models.")
    is_indexers = hasattr(caller.layer, "rotary_emb")  # that one has a flag of its own
    if is_plain and not is_indexers and getattr(caller.config, FLAG, None) is False:
        call.amend(is_neox_style=True)
