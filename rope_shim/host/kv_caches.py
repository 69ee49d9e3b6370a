"""Keeps nodes whose cached keys differ from sharing them.

Keys from a patched node with queries from a stock one are far worse than either alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.log import logger
from rope_shim.core.packages import locate
from rope_shim.core.swaps import Function, Target
from rope_shim.host.report import Report

_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
_NIXL_MODULES = (f"{_CONNECTORS}.nixl_connector", f"{_CONNECTORS}.nixl.metadata")  # from 0.20
_NIXL_HASH = "compute_nixl_compatibility_hash"  # from 0.13
_EXTRA = "kv_connector_extra_config"
# What these cache dies with the server.
_PRIVATE = ("SimpleCPUOffloadConnector", "DecodeBenchConnector", "HiSparseConnector")


class KvCaches:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._hashed: Report | None = None
        for module in _NIXL_MODULES:
            engine.serve("put changed keys into NIXL's hash", module, self._salt_nixl)

    def start_model(self) -> None:
        self._hashed = None

    def warn_of_unchecked(self, vllm_config: Any, report: Report) -> None:
        """Call it once the model is built."""
        transfer = getattr(vllm_config, "kv_transfer_config", None)
        if transfer is None or not report.may_have_changed_keys:
            return
        # A vendor's worker may set its connector up before the model, when nothing has acted yet.
        in_time = self._hashed is None or self._hashed.salted("0" * 8) == report.salted("0" * 8)
        checked = in_time and _has_nixl_hash()
        connectors = _connectors(transfer.kv_connector, getattr(transfer, _EXTRA, None))
        if names := [name for name, extra in connectors if not _is_safe(name, extra, checked)]:
            logger.warning(
                "this model's cached keys differ from stock vLLM's (%s), and %s cannot tell. "
                "Share a KV store, or prefill, only among nodes with the same `rope-shim lock`. "
                "When that changes, start them on a new or emptied store",
                ", ".join(report.may_have_changed_keys),
                " and ".join(names),
            )

    def _salt_nixl(self, target: Target) -> None:
        def salted(original: Function, *args: Any, **kwargs: Any) -> str:
            self._hashed = Report.of_this_process(self._engine)
            return self._hashed.salted(original(*args, **kwargs))

        if _NIXL_HASH in vars(target.module):
            target.wrap(_NIXL_HASH)(salted)


def _connectors(name: str | None, extra: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if name == "MultiConnector":
        for each in (extra or {}).get("connectors", ()):
            yield from _connectors(each.get("kv_connector"), each.get(_EXTRA))
    elif name:
        yield name, extra or {}


def _is_safe(name: str, extra: dict[str, Any], nixl_is_checked: bool) -> bool:
    if name in ("NixlConnector", "NixlPullConnector", "NixlPushConnector"):
        return nixl_is_checked and bool(extra.get("enforce_handshake_compat", True))
    if name == "OffloadingConnector":
        return bool(extra.get("spec_name", "CPUOffloadingSpec") == "CPUOffloadingSpec")
    return name in _PRIVATE


def _has_nixl_hash() -> bool:
    """Read from the source, because the connector is imported only after the model is built."""
    files = filter(None, map(locate, _NIXL_MODULES))
    return any(_NIXL_HASH.encode() in file.read_bytes() for file in files)
