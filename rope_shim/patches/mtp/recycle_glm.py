"""Gives later draft steps of GLM-4's three MTP families the normed state."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _normed_state
from rope_shim.probing import Finding, NotApplicable, in_vllm

_FAMILIES = {"glm4_moe_mtp": "Glm4Moe", "glm4_moe_lite_mtp": "Glm4MoeLite", "glm_ocr_mtp": "GlmOcr"}


def apply(target: Target) -> None:
    _normed_state.move_norm(target, "Glm4Moe", "Glm4MoeMTP")


def apply_to_lite(target: Target) -> None:
    _normed_state.move_norm(target, "Glm4MoeLite", "Glm4MoeLiteMTP")


def apply_to_ocr(target: Target) -> None:
    _normed_state.move_norm(target, "GlmOcr", "GlmOcrMTP")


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
