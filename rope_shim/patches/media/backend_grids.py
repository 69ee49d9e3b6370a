"""Tells transformers "no videos" with None, where the back end passes an empty tensor."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.compat.signatures import accepted
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("MultiModalMixin.get_mrope_input_positions")
    def tried_again(original: Function, host: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(host, *args, **kwargs)
        except IndexError:
            target.acted(changes_keys=False)  # stock has no keys for this prompt
        model = SimpleNamespace(get_rope_index=_without_empty_grids(host.model.get_rope_index))
        return original(SimpleNamespace(model=model, config=host.config), *args, **kwargs)


def _without_empty_grids(get_rope_index: Function) -> Function:
    def call(**given: Any) -> Any:
        given = {k: None if k.endswith("_thw") and not len(v) else v for k, v in given.items()}
        return get_rope_index(**accepted(get_rope_index, given))

    return call
