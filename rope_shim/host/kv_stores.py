"""Keeps servers whose cached keys differ from reading each other's.

Keys from a patched node with queries from a stock one are far worse than either alone. The
scheduler builds no model, and each pipeline stage only a part, so before any cache is made the
engine asks every worker what changed, and tells them all the one salt.
"""

from __future__ import annotations

import importlib
from contextlib import suppress
from functools import partial
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.errors import Refusal
from rope_shim.core.log import logger
from rope_shim.core.packages import locate
from rope_shim.host import kv_connectors
from rope_shim.host.kv_connectors import CONNECTORS, LIKELIEST, NAMELESS, NIXL, PLACES, Place
from rope_shim.host.report import Report

_PURPOSE = "keep unlike servers' keys apart"


class KvStores:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.start_model()
        for place in PLACES:
            for module in place.modules:
                engine.serve(_PURPOSE, module, partial(self._put, place))

    def start_model(self) -> None:
        self._salt: str | None = None
        self._places: set[Place] = set()
        self._hashed_early: str | None = None

    def use(self, vllm_config: Any, salt: str) -> None:
        """Raises where a connector of this server's cannot take the salt that it needs."""
        names = [name for name, _ in kv_connectors.configured(vllm_config)]
        usual = {name: CONNECTORS.get(name, LIKELIEST) for name in names if name not in NAMELESS}
        self._salt, self._places = salt, {place for each in usual.values() for place in each}
        for name, places in usual.items() if salt else ():
            is_too_late = NIXL in places and self._hashed_early not in (None, salt)
            if is_too_late or self._has_failed(places):
                raise Refusal(
                    f"rope-shim: this model's cached keys differ from stock vLLM's, and this "
                    f"build's {name} cannot be told so. Serve without it, or turn off the "
                    "patches that the workers' line names"
                )

    def warn_of_unchecked(self, vllm_config: Any, report: Report) -> None:
        names = [
            name
            for name, extra in kv_connectors.configured(vllm_config)
            if name not in CONNECTORS or not extra.get("enforce_handshake_compat", True)
        ]
        if names and report.salt:
            logger.warning(
                "this model's cached keys differ from stock vLLM's (%s), and %s may not tell. "
                "Use it only among nodes with the same `rope-shim lock`",
                ", ".join(report.may_have_changed_keys),
                " and ".join(names),
            )

    def _put(self, place: Place, target: Any) -> None:
        place.put(target, partial(self._salt_for, place))

    def _salt_for(self, place: Place) -> str:
        if place is not NIXL:
            return (self._salt or "") if place in self._places else ""
        if self._salt is None:  # the hash is asked for with no engine, or before the model is built
            self._hashed_early = Report.of_this_process(self._engine).salt
            return self._hashed_early
        return self._salt

    def _has_failed(self, places: tuple[Place, ...]) -> bool:
        modules = [module for place in places for module in place.modules]
        for module in filter(locate, modules):  # the connector is about to, and too late for this
            with suppress(ImportError):
                importlib.import_module(module)
        return any(self._engine.has_failed(_PURPOSE, each) for each in modules)
