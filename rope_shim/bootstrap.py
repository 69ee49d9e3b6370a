"""The two ways into a process: the `.pth` tripwire, and vLLM's plugin entry point."""

from __future__ import annotations

from functools import lru_cache

from rope_shim.core.engine import Engine
from rope_shim.host import compile_cache, site_config, stored_tables, workers
from rope_shim.host.api_server import ApiServer
from rope_shim.host.device import current_device
from rope_shim.host.model_load import ModelLoad

ENGINE = Engine(current_device)


def activate(*, may_wait: bool = False) -> None:
    """Registers the import hooks, and brings loaded modules into line with the settings."""
    _connect_to_vllm()
    ENGINE.sync(may_wait=may_wait)


def plugin() -> None:
    """Covers installs whose `.pth` file is never read, and checks on the patches of the rest."""
    activate()
    ENGINE.audit()


@lru_cache(maxsize=1)
def _connect_to_vllm() -> None:
    compile_cache.connect(ENGINE)
    site_config.connect(ENGINE)
    stored_tables.connect(ENGINE)
    workers.connect(ENGINE, ModelLoad(ENGINE))
    ApiServer(ENGINE)
