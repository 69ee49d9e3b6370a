"""Lets a patch read and amend calls to `get_rope`, whichever signature it has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases
from rope_shim.rotary.scaling import Spec

Value = TypeVar("Value")

_being_built: ContextVar[Spec | None] = ContextVar("rope being built", default=None)


class Call:
    """One call to `get_rope`. What is amended becomes part of its cache's key."""

    def __init__(self, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._original, self._args, self._kwargs = original, args, kwargs
        self.arguments = releases.arguments(original, *args, **kwargs)
        self._key = "rope_parameters" if "rope_parameters" in self.arguments else "rope_scaling"

    @property
    def spec(self) -> Spec:
        """Before 0.13 its settings lack the base or the width, which are arguments there."""
        given = self.arguments.get
        return Spec(given("head_size", 0), given("max_position", 0), given(self._key) or {})

    def amend(self, settings: Mapping[str, Any] | None = None, **arguments: Any) -> None:
        """Leaves the caller's dict alone: it is usually the model's config."""
        if settings:
            arguments[self._key] = {**self.spec.settings, **settings}
        self.arguments.update(arguments)
        self._args, self._kwargs = (), self.arguments

    def run(self) -> Any:
        with holding(_being_built, self.spec):
            return self._original(*self._args, **self._kwargs)


def being_built() -> Spec | None:
    """The settings of the rope now under construction, for a patch that uses `on_get_rope`."""
    return _being_built.get()


def on_get_rope(target: Target, amend: Callable[[Call], None] = lambda call: None) -> None:
    @target.wrap("get_rope")
    def amended(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = Call(original, args, kwargs)
        amend(call)
        return call.run()


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
