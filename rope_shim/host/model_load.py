"""Follows a model from its config to its workers, and says in one line what the patches did."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from rope_shim.compat import serving
from rope_shim.core.engine import Engine
from rope_shim.core.errors import Refusal
from rope_shim.core.fingerprint import fingerprint
from rope_shim.core.log import logger
from rope_shim.core.settings import CONFIG, DISABLE
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import harmless
from rope_shim.host import kv_connectors
from rope_shim.host.kv_stores import KvStores
from rope_shim.host.report import Report, sentence

# A worker's attributes: its report as text, what it runs, and the function that gives it the salt.
_REPORT, _RUNS, _USE = "_rope_shim_report", "_rope_shim_runs", "_rope_shim_use"


class ModelLoad:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._kv_stores = engine, KvStores(engine)
        module = "vllm.model_executor.layers.rotary_embedding"
        engine.serve("tell which patches changed a shared rope", module, self._count_cached_ropes)
        for module in ("vllm.config", "vllm.config.model"):
            engine.serve("tell workers which patches changed the config", module, self._carry_acts)
        engine.serve("compare the workers", "vllm.v1.engine.core", self._meet_before_caches)

    def start(self) -> None:
        """One process may build several models, one after another."""
        self._engine.acts.start_model()
        self._kv_stores.start_model()

    def follow(self, worker: Any) -> None:
        """Each platform has a worker class of its own, which is known only once it is built."""
        with harmless("say what changed this model"):
            module = sys.modules[type(worker).__module__]
            target = Target(module, self._engine.swaps, "report on the model", rank=-1)
            target.wrap(f"{type(worker).__qualname__}.load_model")(self._load_model)

    def _load_model(self, original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        vllm_config, report = getattr(worker, "vllm_config", None), Report()
        self._engine.acts.receive(getattr(vllm_config, "model_config", None))
        result = original(worker, *args, **kwargs)
        with harmless("say what changed this model"):
            report = Report.of_this_process(self._engine)
            runs = [fingerprint(self._engine.planned()), *report.failed]
            use = partial(self._kv_stores.use, vllm_config)
            vars(worker).update({_REPORT: report.as_text(), _RUNS: runs, _USE: use})
            all_off = f"all patches are off ({DISABLE}=all), so none changed this model"
            logger.info(all_off if self._engine.settings.inert else sentence(report, self._engine))
            self._kv_stores.warn_of_unchecked(vllm_config, report)
        if serving.runs_v0_engine():  # which holds no meeting
            self._kv_stores.use(vllm_config, report.salt)
        return result

    def _meet_before_caches(self, target: Target) -> None:
        @target.wrap("EngineCore._initialize_kv_caches")
        def after_meeting(original: Function, core: Any, *args: Any, **kwargs: Any) -> Any:
            # The earliest V1 engines have neither connectors nor a way to ask their workers.
            if hasattr(executor := core.model_executor, "collective_rpc"):
                self._meet(executor)
            return original(core, *args, **kwargs)

    def _meet(self, executor: Any) -> None:
        config = executor.vllm_config
        has_connector = any(kv_connectors.configured(config))
        if not (
            self._engine.planned() and (has_connector or config.parallel_config.world_size > 1)
        ):
            return
        texts = reports_of(executor)
        report = Report.merged(filter(None, texts))
        runs = {tuple(each) for each in _attribute_of(executor, _RUNS) if each}
        if len(runs) > 1 or (report.salt and not all(texts)):
            cause = "their patches differ" if len(runs) > 1 else "one has no rope-shim"
            raise Refusal(
                f"rope-shim: the workers would not compute the same model, as {cause}. Every node "
                f"needs the same rope-shim, vLLM, {CONFIG} file and settings"
            )
        if has_connector:
            self._kv_stores.use(config, salt := report.salt)
            if salt:
                name = _USE
                executor.collective_rpc(lambda worker: getattr(worker, name)(salt))

    def _carry_acts(self, target: Target) -> None:
        def sending(original: Function, model_config: Any, *args: Any, **kwargs: Any) -> None:
            with self._engine.acts.set_aside() as acts:
                original(model_config, *args, **kwargs)
            self._engine.acts.send(acts, model_config)

        owner = getattr(target.module, "ModelConfig", None)
        if owner is not None and owner.__module__ == target.module.__name__:
            name = "__post_init__" if hasattr(owner, "__post_init__") else "__init__"
            target.wrap(f"ModelConfig.{name}")(sending)

    def _count_cached_ropes(self, target: Target) -> None:
        from rope_shim.compat.get_rope import Phase, on_get_rope  # it needs torch

        def count(rope: Any) -> None:
            self._engine.acts.record(self._engine.acts.on_rope(rope))

        on_get_rope(target, lambda call: call.then(count), Phase.DEVICE)


def reports_of(executor: Any) -> list[str | None]:
    return _attribute_of(executor, _REPORT)


def _attribute_of(executor: Any, name: str) -> list[Any]:
    # Sent by value, and unable to raise: an error in one worker would leave the others' answers
    # unread, and a node may not have the shim.
    return list(executor.collective_rpc(lambda worker: getattr(worker, name, None)))
