"""Honours `apply_scale: false` in Mistral's `params.json`, which early releases pass over."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches.config._mistral_yarn import add_when_unscaled


def apply(target: Target) -> None:
    add_when_unscaled(target, {"attention_factor": 1.0})
