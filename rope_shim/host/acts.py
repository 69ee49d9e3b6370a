"""Keeps the record of which patches acted true when one process builds several models."""

from __future__ import annotations

from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.swaps import Function, Target


def connect(engine: Engine) -> None:
    def counting(original: Function, *args: Any, **kwargs: Any) -> Any:
        rope = original(*args, **kwargs)
        engine.acts.reuse(rope)
        return rope

    def watch_ropes(target: Target) -> None:
        target.wrap("get_rope")(counting)

    module = "vllm.model_executor.layers.rotary_embedding"
    engine.serve("tell which patches changed a shared rope", module, watch_ropes)
