"""Lets V1's proposer attach and run DeepSeek's MTP on the two releases where it raises."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built

METHOD = "deepseek_mtp"


def apply_to_draft(target: Target) -> None:
    @target.wrap("DeepSeekMTP.load_weights")
    def with_embedding(original: Function, draft: Any, *args: Any, **kwargs: Any) -> Any:
        """The proposer looks for one here, and each layer goes on using its own."""
        loaded, predictor = original(draft, *args, **kwargs), draft.model
        if not hasattr(predictor, "embed_tokens"):
            predictor.embed_tokens = next(iter(predictor.layers.values())).embed_tokens
            target.acted(changes_keys=False)
        return loaded


def apply_to_proposer(target: Target) -> None:
    acts_when_built(target, "EagleProposer", lambda proposer: proposer.method == METHOD)

    @target.wrap("EagleProposer.propose")
    def as_for_eagle(original: Function, proposer: Any, *args: Any, **kwargs: Any) -> Any:
        """Its branch for MTP leaves the state to carry on unset."""
        if proposer.method != METHOD:
            return original(proposer, *args, **kwargs)
        draft = proposer.model
        proposer.method, proposer.model = "mtp", _ReturningAPair(draft)
        try:
            return original(proposer, *args, **kwargs)
        finally:
            proposer.method, proposer.model = METHOD, draft


class _ReturningAPair:
    def __init__(self, draft: Any) -> None:
        self._draft = draft

    def __getattr__(self, name: str) -> Any:
        return getattr(self._draft, name)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        state = self._draft(*args, **kwargs)
        return state, state
