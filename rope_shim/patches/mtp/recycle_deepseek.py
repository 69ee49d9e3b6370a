"""Gives later draft steps of DeepSeek's MTP, which GLM-5 shares, the normed state."""

from __future__ import annotations

from rope_shim.compat import plugins
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _normed_state


def apply(target: Target) -> None:
    if plugins.installed(*plugins.ASCEND_WITH_OWN_LAYER):
        raise StandDown("this vllm_ascend has an MTP layer of its own")
    _normed_state.move_norm(target, "DeepSeek", "DeepSeekMTP")


def apply_to_ascend(target: Target) -> None:
    """Its subclass has a copy of vLLM's forward, which never calls up to ours."""
    _normed_state.norm_in_layer(target, "AscendDeepSeekMultiTokenPredictorLayer")
