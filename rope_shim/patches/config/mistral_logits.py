"""Keeps YaRN's magnitude off Mistral Large 3's logits, where the parser and the model disagree."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches.config._mistral_yarn import add_when_unscaled


def apply(target: Target) -> None:
    add_when_unscaled(target, {"apply_yarn_scaling": False})
