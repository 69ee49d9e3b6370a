"""Follows a worker as it builds its model, and then says in one line what the patches did to it."""

from __future__ import annotations

import sys
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.log import logger
from rope_shim.core.settings import DISABLE
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import harmless
from rope_shim.host.kv_caches import KvCaches
from rope_shim.host.report import Report

REPORT = "_rope_shim_report"  # the worker's attribute that holds it, as text


class ModelLoad:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._kv_caches = engine, KvCaches(engine)
        module = "vllm.model_executor.layers.rotary_embedding"
        engine.serve("tell which patches changed a shared rope", module, self._count_cached_ropes)

    def start(self) -> None:
        """One process may build several models, one after another."""
        self._engine.acts.start_model()
        self._kv_caches.start_model()

    def follow(self, worker: Any) -> None:
        """Each platform has a worker class of its own, which is known only once it is built."""
        with harmless("say what changed this model"):
            module = sys.modules[type(worker).__module__]
            target = Target(module, self._engine.swaps, "report on the model", rank=-1)
            target.wrap(f"{type(worker).__qualname__}.load_model")(self._load_model)

    def _load_model(self, original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(worker, *args, **kwargs)
        with harmless("say what changed this model"):
            model_config = getattr(getattr(worker, "vllm_config", None), "model_config", None)
            self._engine.acts.take_marks(getattr(model_config, "hf_config", None))
            report = Report.of_this_process(self._engine)
            setattr(worker, REPORT, report.as_text())
            all_off = f"all patches are off ({DISABLE}=all), so none changed this model"
            logger.info(all_off if self._engine.settings.inert else report.sentence())
            self._kv_caches.warn_of_unchecked(getattr(worker, "vllm_config", None), report)
        return result

    def _count_cached_ropes(self, target: Target) -> None:
        @target.wrap("get_rope")
        def counting(original: Function, *args: Any, **kwargs: Any) -> Any:
            rope = original(*args, **kwargs)
            self._engine.acts.reuse(rope)
            return rope
