"""Passes on the settings of an EAGLE3 draft that vLLM's reader of speculators' format drops."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target

_NORMS = ("norm_before_fc", "norm_output", "fc_norm")
_USUAL_STATES = 3


def apply(target: Target) -> None:
    @target.wrap("SpeculatorsConfig.extract_transformers_pre_trained_config")
    def completed(original: Function, cls: Any, config_dict: dict[str, Any]) -> Any:
        settings = original(cls, config_dict)
        if config_dict.get("speculators_model_type") != "eagle3":
            return settings
        lost: dict[str, Any] = {
            key: True for key in _NORMS if config_dict.get(key) and key not in settings
        }
        states = len(config_dict.get("eagle_aux_hidden_state_layer_ids") or ())
        if states not in (0, _USUAL_STATES) and "num_aux_hidden_states" not in settings:
            lost["num_aux_hidden_states"] = states
        if lost:
            target.acted(changes_keys=False, what=f"the draft given its {', '.join(lost)}")
        return {**settings, **lost}
