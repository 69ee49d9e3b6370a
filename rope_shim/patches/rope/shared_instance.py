"""Gives a rope of their own to the models that change theirs after building it.

`get_rope` hands one instance to every caller with the same arguments, so the change would reach
any other such model in the process, a draft model for one.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from rope_shim.compat.get_rope import cached_ropes, private_cache
from rope_shim.compat.serving import is_speculating
from rope_shim.core.swaps import Function, Target

CLASSES = ("GlmForCausalLM", "Ernie4_5ForCausalLM", "Ernie4_5_ForCausalLM")


def apply(target: Target) -> None:
    @target.wrap(f"{_class_in(target.module)}.__init__")
    def with_own_rope(original: Function, *args: Any, **kwargs: Any) -> None:
        if cached_ropes() or is_speculating():  # another model has been built, or will be
            target.acted(changes_keys=False)
        with private_cache():
            original(*args, **kwargs)


def _class_in(module: ModuleType) -> str:
    return next((name for name in CLASSES if hasattr(module, name)), CLASSES[0])
