"""Gives the model the rope settings that its file holds, whichever transformers wrote them."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _mending, _parsed

_reading: ContextVar[bool] = ContextVar("vLLM is reading a config", default=False)


def apply(target: Target) -> None:
    @target.wrap("get_config")
    def while_reading(original: Function, *args: Any, **kwargs: Any) -> Any:
        with holding(_reading, not _parsed.as_stock.get()):
            return original(*args, **kwargs)

    _mending.mend_configs(target, features.config_base_class(target.module), _reading)
