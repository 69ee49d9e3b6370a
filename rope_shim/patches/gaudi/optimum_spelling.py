"""Has optimum-habana, which pins transformers 4, read a config that transformers 5 has saved.

It makes every model of the process its own, so from then on every config is mended.
"""

from __future__ import annotations

import importlib
from contextvars import ContextVar

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _mending

_reading: ContextVar[bool] = ContextVar("a config is read for Gaudi", default=True)


def apply(target: Target) -> None:
    @target.wrap("adapt_transformers_to_gaudi")
    def mending_from_now(original: Function) -> None:
        original()
        configs = importlib.import_module("transformers.configuration_utils")
        _mending.mend_configs(target.in_module(configs), "PretrainedConfig", _reading)
