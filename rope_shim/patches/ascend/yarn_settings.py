"""Has vllm-ascend's YaRN take every setting that vLLM's does, with the same default."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from rope_shim.compat.context import holding
from rope_shim.compat.signatures import accepted
from rope_shim.core.swaps import Function, Target

_passed_round: ContextVar[Mapping[str, Any] | None] = ContextVar("refused settings", default=None)


def apply(target: Target) -> None:
    @target.wrap("AscendYaRNRotaryEmbedding.__init__")
    def as_vllms(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        taken = accepted(original, {"truncate": True, **kwargs})
        refused = {name: value for name, value in kwargs.items() if name not in taken}
        with holding(_passed_round, refused):
            original(rope, *args, **taken)
        if taken != kwargs:
            target.acted(changes_keys=True, rope=rope)

    @target.wrap("YaRNScalingRotaryEmbedding.__init__")
    def with_those(original: Function, *args: Any, **kwargs: Any) -> None:
        original(*args, **{**kwargs, **(_passed_round.get() or {})})
