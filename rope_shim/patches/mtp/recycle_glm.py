"""Gives later draft steps of GLM-4's three MTP families the normed state."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _normed_state


def apply(target: Target) -> None:
    _normed_state.move_norm(target, "Glm4Moe", "Glm4MoeMTP")


def apply_to_lite(target: Target) -> None:
    _normed_state.move_norm(target, "Glm4MoeLite", "Glm4MoeLiteMTP")


def apply_to_ocr(target: Target) -> None:
    _normed_state.move_norm(target, "GlmOcr", "GlmOcrMTP")
