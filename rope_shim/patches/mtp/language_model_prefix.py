"""Recognises MTP weights under `model.language_model.`, where GLM-OCR keeps them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding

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


def probe() -> Finding:
    from rope_shim.probing.fixtures import testbed

    find = testbed.model_module("glm_ocr_mtp").get_spec_layer_idx_from_weight_name
    sizes = SimpleNamespace(num_hidden_layers=16, num_nextn_predict_layers=1)
    found = [find(sizes, f"{_NESTED}{layer}.enorm.weight") for layer in (15, 16, 17)]
    return Finding.check(found == [None, 16, None], f"layers 15, 16 and 17 go to {found}")
