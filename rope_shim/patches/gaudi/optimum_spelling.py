"""Has optimum-habana, which pins transformers 4, read a config that transformers 5 has saved.

It makes every model of the process its own, so from then on every config is mended.
"""

from __future__ import annotations

from contextvars import ContextVar

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _for_optimum

_reading: ContextVar[bool] = ContextVar("a config is read for Gaudi", default=True)


def apply(target: Target) -> None:
    @target.wrap("adapt_transformers_to_gaudi")
    def mending_from_now(original: Function) -> None:
        original()
        _for_optimum.mend_configs(target, _reading)
