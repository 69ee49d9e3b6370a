"""For a patch that works on the hot path, and so must say elsewhere that it acts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rope_shim.core.swaps import Function, Target


def acts_when_built(
    target: Target,
    class_name: str,
    when: Callable[[Any], Any] = lambda built: True,
    *,
    changes_keys: bool = False,
) -> None:
    """Wraps the class's constructor, which the patch must not wrap as well."""

    @target.wrap(f"{class_name}.__init__")
    def record(original: Function, built: Any, *args: Any, **kwargs: Any) -> None:
        original(built, *args, **kwargs)
        if when(built):
            target.acted(changes_keys=changes_keys, rope=built)
