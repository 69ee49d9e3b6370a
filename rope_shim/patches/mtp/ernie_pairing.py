"""Has ERNIE 4.5's draft, built from Llama's layer, pair neighbours as its target does."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from rope_shim.compat.context import holding
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Function, Target

_in_draft: ContextVar[bool] = ContextVar("building ERNIE's draft", default=False)


def apply(target: Target) -> None:
    @target.wrap("ErnieMultiTokenPredictorLayer.__init__")
    def noted(original: Function, *args: Any, **kwargs: Any) -> None:
        with holding(_in_draft, True):
            original(*args, **kwargs)


def apply_to_ropes(target: Target) -> None:
    on_get_rope(target, _pair_neighbours, Phase.MODEL)


def _pair_neighbours(call: Call) -> None:
    if _in_draft.get() and call.spec.neox:
        call.amend(is_neox_style=False)
