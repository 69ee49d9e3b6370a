"""Absorbs the differences between vLLM releases, so that patches need not."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from rope_shim.core.swaps import Function


def rotary_module() -> ModuleType:
    """One file before 0.10.1, and since then a package that re-exports the common classes."""
    return importlib.import_module("vllm.model_executor.layers.rotary_embedding")


def accepts(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def arguments(function: Function, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name, whichever way they were passed."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def get_rope(
    head_size: int, max_position: int, parameters: dict[str, Any], *, neox: bool, dtype: Any
) -> Any:
    """Calls `get_rope` with settings spelled as transformers 5 spells `rope_parameters`."""
    build = rotary_module().get_rope
    parameters = {"rope_type": "default", "rope_theta": 10000, **parameters}
    if accepts(build, "rope_parameters"):
        width = {}
        if accepts(build, "rotary_dim"):  # only 0.12, which does not read the width from the dict
            share = parameters.get("partial_rotary_factor", 1.0)
            width = {"rotary_dim": head_size, "partial_rotary_factor": share}
        return build(
            head_size,
            max_position=max_position,
            is_neox_style=neox,
            rope_parameters=parameters,
            dtype=dtype,
            **width,
        )
    theta = parameters.pop("rope_theta")
    partial = parameters.pop("partial_rotary_factor", 1.0)
    return build(head_size, head_size, max_position, theta, neox, parameters, dtype, partial)


@contextmanager
def private_cache() -> Iterator[None]:
    """Ropes built inside are shared with each other, and with none from before or after."""
    cache = rotary_module()._ROPE_DICT
    kept = dict(cache)
    cache.clear()
    try:
        yield
    finally:
        cache.clear()
        cache.update(kept)
