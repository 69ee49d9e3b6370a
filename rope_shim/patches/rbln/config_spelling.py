"""Has optimum-rbln, beside transformers 4, read a config that transformers 5 has saved."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from rope_shim.compat.context import holding
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _for_optimum

_reading: ContextVar[bool] = ContextVar("optimum-rbln is loading a model", default=False)


def apply(target: Target) -> None:
    def while_loading(original: Function, *args: Any, **kwargs: Any) -> Any:
        with holding(_reading, True):
            return original(*args, **kwargs)

    target.wrap("RBLNBaseModel.from_pretrained")(while_loading)
    target.wrap("RBLNModel.get_pytorch_model")(while_loading)
    _for_optimum.mend_configs(target, _reading)
