"""Gives later draft steps of GLM-4's three MTP families the normed state."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches import testbed
from rope_shim.patches.mtp import normed_state
from rope_shim.probing import Finding, NotApplicable

_FAMILIES = {"glm4_moe_mtp": "Glm4Moe", "glm4_moe_lite_mtp": "Glm4MoeLite", "glm_ocr_mtp": "GlmOcr"}


def apply(target: Target) -> None:
    family = _FAMILIES[target.module.__name__.rpartition(".")[2]]
    normed_state.norm_in_layer(target, f"{family}MultiTokenPredictorLayer")
    if family != "GlmOcr":  # which inherits Glm4MoeLite's
        normed_state.no_norm_in_logits(target, f"{family}MultiTokenPredictor")


@testbed.vllm_context()
def probe() -> Finding:
    found = [
        getattr(testbed.model_module(name), f"{family}MultiTokenPredictor")
        for name, family in _FAMILIES.items()
        if testbed.has_model(name)
    ]
    if not found:
        raise NotApplicable("this release has no MTP for GLM-4")
    return normed_state.measure(*found)
