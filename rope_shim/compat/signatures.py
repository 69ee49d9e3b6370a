"""Asks a function what it takes and what it uses, since a fork's version says little."""

from __future__ import annotations

import inspect
from typing import Any

from rope_shim.core.swaps import Function


def accepts(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def arguments(function: Function, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name, whichever way they were passed."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def accepted(function: Function, offered: dict[str, Any]) -> dict[str, Any]:
    """Those of the offered arguments that this release's function takes."""
    return {name: value for name, value in offered.items() if accepts(function, name)}


def mentions(function: Function, name: str) -> bool:
    """Whether the function uses this name, or asks after it with `hasattr` or `getattr`."""
    code = inspect.unwrap(function).__code__
    return name in code.co_names or name in code.co_consts
