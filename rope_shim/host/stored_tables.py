"""Keeps a rope's table out of what tensorizer stores and loads.

It saves every buffer. A table that was cut for one server would reach a longer one, and one that
stock vLLM stored would take the place of a mended one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.swaps import Function, Target


def connect(engine: Engine) -> None:
    def saving(original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
        """A model that is loaded from a file without them keeps those that it has built."""
        with _kept(model, engine) as tables:
            for rope, name, _ in tables:
                rope._buffers[name] = None
            return original(model, *args, **kwargs)

    def loading(original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
        with _kept(model, engine):
            return original(model, *args, **kwargs)

    def loading_by_agent(original: Function, agent: Any) -> Any:
        with _kept(agent.model, engine):
            return original(agent)

    def watch(target: Target) -> None:
        target.wrap("serialize_vllm_model")(saving)
        if hasattr(target.module, "deserialize_tensorizer_model"):  # from 0.9.1
            target.wrap("deserialize_tensorizer_model")(loading)
        else:
            target.wrap("TensorizerAgent.deserialize")(loading_by_agent)

    module = "vllm.model_executor.model_loader.tensorizer"
    engine.serve("keep ropes' tables out of tensorizer's files", module, watch)


@contextmanager
def _kept(model: Any, engine: Engine) -> Iterator[list[tuple[Any, str, Any]]]:
    """Yields the model's tables, and afterwards puts each back in its place."""
    tables = [
        (module, name, table)
        for module in (model.modules() if engine.effective() else ())
        for name, table in module._buffers.items()
        if "cos_sin_cache" in name or name == "_request_marks"
        if table is not None and not table.is_meta
    ]
    try:
        yield tables
    finally:
        for rope, name, table in tables:
            rope._buffers[name] = table
