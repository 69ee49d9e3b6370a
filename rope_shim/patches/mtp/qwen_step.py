"""Passes the step's number on to Qwen's MTP layers, so that each step has its own."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built

STEP = "spec_step_idx"
_INPUTS = ("input_ids", "positions", "hidden_states", "intermediate_tensors", "inputs_embeds")


def apply(target: Target) -> None:
    name = "Qwen3_5MTP" if hasattr(target.module, "Qwen3_5MTP") else "Qwen3NextMTP"
    acts_when_built(target, name, lambda draft: draft.model.num_mtp_layers > 1)

    @target.wrap(f"{name}.forward")
    def with_step(original: Function, draft: Any, *args: Any, **kwargs: Any) -> Any:
        if draft.model.num_mtp_layers == 1 or not kwargs.get(STEP):
            return original(draft, *args, **kwargs)
        given = {**dict(zip(_INPUTS, args)), **kwargs}
        return draft.model(*(given.get(each) for each in _INPUTS), **{STEP: kwargs[STEP]})
