"""Puts ERNIE 4.5's draft through the target's final norm, for its head and for its next step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target

WEIGHT = "model.norm.weight"
_NORMED_BY = "_normed_by"  # one wrapper only, since a state does not show that it is normed


def apply(target: Target) -> None:
    @target.wrap("ErnieMTP.load_weights")
    def with_norm(original: Function, draft: Any, weights: Iterable[Any]) -> Any:
        def passing() -> Iterator[Any]:
            for name, weight in weights:
                if name == WEIGHT:
                    _keep(draft, weight)
                    vars(draft).setdefault(_NORMED_BY, target.patch_id)
                    target.acted(changes_keys=False)
                yield name, weight

        return original(draft, passing())

    @target.wrap("ErnieMTP.forward")
    def normed(original: Function, draft: Any, *args: Any, **kwargs: Any) -> Any:
        output = original(draft, *args, **kwargs)
        if getattr(draft, _NORMED_BY, None) != target.patch_id:
            return output
        state = output.float()
        state = state * torch.rsqrt(state.square().mean(-1, True) + draft.config.rms_norm_eps)
        return state.to(output.dtype) * draft.final_gains

    @target.wrap("ErnieMTP.compute_logits")
    def as_it_is(
        original: Function, draft: Any, hidden_states: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not hasattr(draft, "final_gains"):
            return original(draft, hidden_states, *args, **kwargs)

        # The head is handed what is due, whether or not the code in between has a norm.
        def hand_over(processor: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return (inputs[0], hidden_states, *inputs[2:])

        with draft.model.logits_processor.register_forward_pre_hook(hand_over):
            return original(draft, hidden_states, *args, **kwargs)


def _keep(draft: Any, weight: torch.Tensor) -> None:
    """In place after the first time, since a captured graph holds its address."""
    if not hasattr(draft, "final_gains"):
        like = next(iter(draft.model.layers.values())).mtp_emb_norm.weight
        draft.final_gains = torch.empty_like(like.data)  # a reload would restore a buffer's values
    draft.final_gains.copy_(weight)
