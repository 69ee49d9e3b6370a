"""Brings the workers' reports to the API server: its `/metrics`, and its `system_fingerprint`.

The server asks its engine once, as it starts. Nothing here runs for a request.
"""

from __future__ import annotations

import importlib
from typing import Any

from rope_shim import __version__
from rope_shim.core.engine import Engine
from rope_shim.core.fingerprint import fingerprint, salted
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import harmless
from rope_shim.host.model_load import reports_of
from rope_shim.host.report import Report

_FINGERPRINT_MODULES = (
    "vllm.entrypoints.openai.fingerprint",  # 0.21 and 0.22
    "vllm.entrypoints.serve.utils.fingerprint",
)
# The server awaits the first of these that its release has, once the engine is up.
_START_UP_CALLS = ("reset_mm_cache", "get_model_config")
_ASK = "rope_shim_reports"
_PATIENCE = 30  # seconds


class ApiServer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._from_workers: Report | None = None
        self._gauge: Any = None
        purpose = "report the patches to the API server"
        engine.serve(purpose, "vllm.v1.engine.core", _let_core_answer)
        engine.serve(purpose, "vllm.v1.engine.async_llm", self._ask_at_start_up)
        engine.serve(purpose, "vllm.engine.metrics", self._publish_from_v0)
        for module in _FINGERPRINT_MODULES:
            engine.serve("put changed keys into system_fingerprint", module, self._salt_fingerprint)

    def _ask_at_start_up(self, target: Target) -> None:
        async def ask_once(original: Function, client: Any, *args: Any, **kwargs: Any) -> Any:
            result = await original(client, *args, **kwargs)
            if not vars(client).get(_ASK):
                vars(client)[_ASK] = True
                self._from_workers = None
                with harmless("learn which patches changed the model"):
                    self._from_workers = await self._ask(client)
                self._publish(self._from_workers)
            return result

        with harmless("publish rope_shim_info"):
            name = next(each for each in _START_UP_CALLS if hasattr(target.module.AsyncLLM, each))
            target.wrap(f"AsyncLLM.{name}")(ask_once)

    async def _ask(self, client: Any) -> Report:
        import asyncio

        if self._engine.settings.inert:
            return Report()
        core = client.engine_core
        call = getattr(core, "call_utility_async", None) or core._call_utility_async  # 0.8.0
        # Shielded, since some releases die of an answer to a call that was cancelled.
        return Report.merged(await asyncio.wait_for(asyncio.shield(call(_ASK)), _PATIENCE))

    def _publish_from_v0(self, target: Target) -> None:
        """The V0 engine keeps its metrics in the process of its first worker."""

        def with_gauge(original: Function, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            self._publish(Report.of_this_process(self._engine))

        with harmless("publish rope_shim_info"):
            target.wrap("Metrics.__init__")(with_gauge)

    def _publish(self, report: Report | None) -> None:
        with harmless("publish rope_shim_info"):
            labels = {
                "version": __version__,
                "fingerprint": fingerprint(self._engine.planned()),
                "acted": _ids([*report.acted, *report.unknown]) if report else "unknown",
                "changed_keys": _ids(report.may_have_changed_keys) if report else "unknown",
            }
            if self._gauge is None:  # `Info` does not work across several API servers
                self._gauge = importlib.import_module("prometheus_client").Gauge(
                    "rope_shim_info",
                    "The patches of rope-shim that changed this server's model.",
                    list(labels),
                    multiprocess_mode="max",
                )
            else:
                self._gauge.clear()
            self._gauge.labels(**labels).set(1)

    def _salt_fingerprint(self, target: Target) -> None:
        @target.wrap("build_system_fingerprint")
        def with_salt(
            original: Function, config: Any, mode: str = "full", *a: Any, **k: Any
        ) -> Any:
            stock = original(config, mode, *a, **k)
            if mode not in ("full", "hash"):  # the operator's own value, or none
                return stock
            report = self._from_workers or Report.of_this_process(self._engine)
            head, dash, digest = stock.rpartition("-")
            return head + dash + salted(digest, report.salt)


def _let_core_answer(target: Target) -> None:
    def reports(core: Any) -> list[str]:
        texts = reports_of(core.model_executor)
        if not any(texts):
            raise LookupError("no worker has a report")
        return [text for text in texts if text]

    with harmless("publish rope_shim_info"):
        target.add(f"EngineCore.{_ASK}", reports)


def _ids(labels: list[str]) -> str:
    return ",".join(sorted(label.partition(" ")[0] for label in labels))
