"""Gives each layer the settings of its own type, where a constructor knows of only one set."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config._settings import GLOBAL, NEW


def apply(target: Target) -> None:
    @target.wrap("Olmo2Attention.__init__")
    def with_own_settings(
        original: Function, layer: Any, *, vllm_config: Any, prefix: str = ""
    ) -> None:
        config = vllm_config.model_config.hf_config
        by_type = getattr(config, NEW, None) or {}
        if GLOBAL not in by_type:
            original(layer, vllm_config=vllm_config, prefix=prefix)
            return
        target.acted(changes_keys=True)
        vars(config)[NEW] = by_type[config.layer_types[target.module.extract_layer_index(prefix)]]
        try:
            original(layer, vllm_config=vllm_config, prefix=prefix)
        finally:
            vars(config)[NEW] = by_type
