"""Gives Step-3.5's draft the types of its layers, which the config class cuts off."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target

TYPES, ALL_TYPES = "layer_types", "layer_types_with_mtp"


def apply_to_config(target: Target) -> None:
    @target.wrap("Step3p5Config.__init__")
    def keeping(original: Function, config: Any, *args: Any, **kwargs: Any) -> None:
        original(config, *args, **kwargs)
        if len(kwargs.get(TYPES) or ()) > len(config.layer_types or ()):
            vars(config)[ALL_TYPES] = list(kwargs[TYPES])


def apply(target: Target) -> None:
    @target.wrap("Step3p5AMultiTokenPredictor.__init__")
    def with_all_types(original: Function, draft: Any, *, vllm_config: Any, **kwargs: Any) -> None:
        """Only for the constructor: transformers wants as many types as the target has layers."""
        fields = vars(vllm_config.model_config.hf_config)
        kept = fields.get(TYPES)
        if ALL_TYPES in fields:
            fields[TYPES] = fields[ALL_TYPES]
            target.acted(changes_keys=False)
        try:
            original(draft, vllm_config=vllm_config, **kwargs)
        finally:
            fields[TYPES] = kept
