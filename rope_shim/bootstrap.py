"""The two ways into a process: the `.pth` tripwire, and vLLM's plugin entry point."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from rope_shim.core.engine import Engine
from rope_shim.host import compile_cache, site_config, workers
from rope_shim.host.device import current_device

if TYPE_CHECKING:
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
    workers.connect(ENGINE, _follow_server)
    ENGINE.serve("follow a server", "vllm.config", lambda target: _follow_server())


@lru_cache(maxsize=1)
def _follow_server() -> ModelLoad:
    """Every part of a server imports `vllm.config`, and a bare `import vllm` is spared this."""
    from rope_shim.host import stored_tables
    from rope_shim.host.api_server import ApiServer
    from rope_shim.host.model_load import ModelLoad

    stored_tables.connect(ENGINE)
    model_load = ModelLoad(ENGINE)
    ApiServer(ENGINE)
    return model_load
