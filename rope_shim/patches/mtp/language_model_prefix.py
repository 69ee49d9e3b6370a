"""Recognises MTP weights under `model.language_model.`, where GLM-OCR keeps them."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target

_NESTED = "model.language_model.layers."


def apply(target: Target) -> None:
    @target.wrap("get_spec_layer_idx_from_weight_name")
    def look_inside(original: Function, config: Any, weight_name: str) -> Any:
        if not weight_name.startswith(_NESTED):
            return original(config, weight_name)
        layer = original(config, f"model.layers.{weight_name.removeprefix(_NESTED)}")
        if layer is not None:
            target.acted(changes_keys=False)
        return layer
