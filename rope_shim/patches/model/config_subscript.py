"""Lets AfMoE's attention subscript its config, as it does to find the rope's settings."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target


class _Subscriptable(SimpleNamespace):
    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def apply(target: Target) -> None:
    @target.wrap("AfmoeAttention.__init__")
    def with_subscripts(original: Function, *args: Any, **kwargs: Any) -> None:
        call = arguments(original, *args, **kwargs)
        original(**{**call, "config": _Subscriptable(**vars(call["config"]))})
        target.acted(changes_keys=False)  # stock builds no model
