"""Gives later draft steps of GLM-4's three MTP families the normed state."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches.mtp import _normed_state
from rope_shim.probing import Finding, NotApplicable, in_vllm

_FAMILIES = {"glm4_moe_mtp": "Glm4Moe", "glm4_moe_lite_mtp": "Glm4MoeLite", "glm_ocr_mtp": "GlmOcr"}


def apply(target: Target) -> None:
    _patch_layer(target, "Glm4MoeMultiTokenPredictorLayer")
    _normed_state.no_norm_in_logits(target, "Glm4MoeMultiTokenPredictor")


def apply_to_lite(target: Target) -> None:
    _patch_layer(target, "Glm4MoeLiteMultiTokenPredictorLayer")
    _normed_state.no_norm_in_logits(target, "Glm4MoeLiteMultiTokenPredictor")


def apply_to_ocr(target: Target) -> None:
    """Its predictor inherits Glm4MoeLite's `compute_logits`."""
    _patch_layer(target, "GlmOcrMultiTokenPredictorLayer")


def _patch_layer(target: Target, layer_class: str) -> None:
    _normed_state.norm_in_layer(target, layer_class)
    acts_when_built(target, layer_class, _normed_state.carries_state)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import drafts, testbed

    found = [
        getattr(testbed.model_module(name), f"{family}MultiTokenPredictor")
        for name, family in _FAMILIES.items()
        if testbed.has_model(name)
    ]
    if not found:
        raise NotApplicable("this release has no MTP for GLM-4")
    return drafts.measure_state(*found)
