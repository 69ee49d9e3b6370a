"""Gives an MTP draft one token for each of its layers, where the speculative config names none."""

from __future__ import annotations

import copy
from typing import Any

from rope_shim.compat import speculation
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("SpeculativeConfig.__post_init__")
    def counted(original: Function, spec: Any, *args: Any, **kwargs: Any) -> Any:
        if spec.num_speculative_tokens is None and speculation.is_mtp(spec):
            trial = copy.copy(spec)  # only vLLM knows where each family keeps that number
            trial.num_speculative_tokens = 1
            original(trial, *args, **kwargs)
            layers = getattr(trial.draft_model_config.hf_config, "n_predict", None)
            spec.num_speculative_tokens = layers or 1
            with target.acts.set_aside() as acts:
                target.acted(changes_keys=False, what=f"{layers or 1} speculative tokens")
            target.acts.send(acts, spec.target_model_config)
        return original(spec, *args, **kwargs)
