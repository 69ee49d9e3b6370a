"""Gives later draft steps of MiniMax-M3 the normed state, as NVIDIA's and AMD's code does."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built

LAYER = "MiniMaxM3MultiTokenPredictorLayer"


def apply(target: Target) -> None:
    @target.wrap(f"{LAYER}.forward")
    def normed(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        return layer.final_layernorm(original(layer, *args, **kwargs))

    @target.wrap("MiniMaxM3MTP.compute_logits")
    def not_again(
        original: Function, draft: Any, hidden_states: Any, spec_step_idx: int = 0
    ) -> Any:
        return draft.logits_processor(draft.lm_head, hidden_states)

    acts_when_built(target, LAYER)
