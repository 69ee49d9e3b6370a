"""Gives later draft steps of DeepSeek's MTP, which GLM-5 shares, the normed state."""

from __future__ import annotations

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.patches import testbed
from rope_shim.patches.mtp import normed_state, plugins
from rope_shim.probing import Finding

_ASCEND_WITH_OWN_LAYER = ("vllm_ascend", "==0.11.*")
_ASCEND_WITH_FIX = ("vllm_ascend", ">=0.23")


def apply(target: Target) -> None:
    if plugins.installed(*_ASCEND_WITH_OWN_LAYER):
        raise StandDown("this vllm_ascend overwrites the MTP layer's forward")
    if target.module.__name__.startswith("vllm_ascend."):
        # A subclass with a copy of vLLM's forward, which never calls up to ours.
        normed_state.norm_in_layer(target, "AscendDeepSeekMultiTokenPredictorLayer")
    else:
        normed_state.norm_in_layer(target, "DeepSeekMultiTokenPredictorLayer")
        normed_state.no_norm_in_logits(target, "DeepSeekMultiTokenPredictor")


@testbed.vllm_context()
def probe() -> Finding:
    plugins.leave_to(plugins.RBLN, _ASCEND_WITH_OWN_LAYER, _ASCEND_WITH_FIX)
    return normed_state.measure(testbed.model_module("deepseek_mtp").DeepSeekMultiTokenPredictor)
