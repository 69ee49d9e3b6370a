"""Puts a salt into what each KV connector knows a server or its blocks by.

Every wrapper asks for the salt when it runs, since a worker may set its connector up before its
model, when nothing has acted yet. With an empty salt each does just what vLLM does.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rope_shim.compat.signatures import accepts
from rope_shim.core.fingerprint import salted
from rope_shim.core.swaps import Function, Target

Salt = Callable[[], str]

_HOME = "vllm.distributed.kv_transfer.kv_connector"
_NIXL_HASH = "compute_nixl_compatibility_hash"  # from 0.13
_EXTRA = "kv_connector_extra_config"


def _block_hashes(target: Target, salt: Salt) -> None:
    """The start of the chain of hashes, which names a block in most stores."""
    module: Any = target.module

    def from_salt(original: Function, hash_function: Function, *args: Any, **kwargs: Any) -> Any:
        result = original(hash_function, *args, **kwargs)
        if salt():
            module.NONE_HASH = hash_function((module.NONE_HASH, _number(salt())))
        return result

    if hasattr(module, "init_none_hash"):  # earlier, no connector reads these hashes
        target.wrap("init_none_hash")(from_salt)


def _cache_salt(target: Target, salt: Salt) -> None:
    def with_salt(original: Function, *args: Any, **kwargs: Any) -> None:
        if salt():
            own = kwargs.get("cache_salt")  # digested, since LMCache limits its length
            kwargs["cache_salt"] = _digest(f"{own} {salt()}") if own else _name(salt())
        original(*args, **kwargs)

    if accepts(target.module.Request.__init__, "cache_salt"):  # from 0.9
        target.wrap("Request.__init__")(with_salt)


def _folder(target: Target, salt: Salt) -> None:
    def below(original: Function, connector: Any, *args: Any, **kwargs: Any) -> Any:
        if salt() and os.path.basename(connector._storage_path) != _name(salt()):
            connector._storage_path = os.path.join(connector._storage_path, _name(salt()))
        return original(connector, *args, **kwargs)

    is_renamed = hasattr(target.module, "ExampleConnector")
    owner = "ExampleConnector" if is_renamed else "SharedStorageConnector"
    target.wrap(f"{owner}._generate_foldername_debug")(below)


def _hf3fs(target: Target, salt: Salt) -> None:
    @target.wrap("HF3FSKVConnector._compute_prefix_hash")
    def from_salt(
        original: Function, connector: Any, token_ids: Any, previous_hash: str = ""
    ) -> Any:
        return original(connector, token_ids, previous_hash or salt())


def _lmcache(target: Target, salt: Salt) -> None:
    """It has a chain of its own, whose start a worker may have fixed before there was a salt."""

    def start(like: Any) -> Any:
        digest = _digest(f"{os.environ.get('PYTHONHASHSEED')} {salt()}")
        return digest if isinstance(like, str) else _number(digest)

    @target.wrap("ChunkedTokenDatabase._get_init_hash")
    def from_salt(original: Function, database: Any) -> Any:
        return start(original(database)) if salt() else original(database)

    def segment(
        original: Function, database: Any, tokens: Any, prefix_hash: Any = None, *a: Any, **k: Any
    ) -> Any:
        prefix_hash = start(0) if salt() and prefix_hash is None else prefix_hash
        return original(database, tokens, prefix_hash, *a, **k)

    if hasattr(target.module.TokenDatabase, "_hash_tokens"):
        target.wrap("TokenDatabase._hash_tokens")(segment)


def _lmcache_server(target: Target, salt: Salt) -> None:
    """For the releases that send it no `cache_salt`. There the name is only a key."""

    def renamed(original: Function, *args: Any, **kwargs: Any) -> Any:
        adapter = original(*args, **kwargs)
        adapter.model_name += f"-{_name(salt())}" if salt() else ""
        return adapter

    if not hasattr(target.module.LMCacheMPRequestTracker, "cache_salt"):
        target.wrap("create_scheduler_adapter")(renamed)
        target.wrap("create_worker_adapter")(renamed)


def _mooncake_v0(target: Target, salt: Salt) -> None:
    @target.wrap("MooncakeStoreConnector.tensor_hash")
    def with_salt(original: Function, tensor: Any) -> Any:
        return original(tensor) ^ _number(salt()) if salt() else original(tensor)


def _nixl(target: Target, salt: Salt) -> None:
    def in_hash(original: Function, *args: Any, **kwargs: Any) -> str:
        return salted(original(*args, **kwargs), salt())

    def in_name(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        """Before 0.13, peers compare only this, once the caches are registered."""
        if salt() and hasattr(worker, "backend_name"):
            worker.backend_name += f"+{_name(salt())}"
        return original(worker, *args, **kwargs)

    if _NIXL_HASH in vars(target.module):
        target.wrap(_NIXL_HASH)(in_hash)
    else:
        target.wrap("NixlConnectorWorker.register_kv_caches")(in_name)


@dataclass(frozen=True)
class Place:
    """Where a salt goes, in whichever of these modules is installed."""

    modules: tuple[str, ...]
    put: Callable[[Target, Salt], None]


BLOCK_HASHES = Place(("vllm.v1.core.kv_cache_utils",), _block_hashes)
CACHE_SALT = Place(("vllm.v1.request",), _cache_salt)
FOLDER = Place((f"{_HOME}.v1.example_connector", f"{_HOME}.v1.shared_storage_connector"), _folder)
HF3FS = Place((f"{_HOME}.v1.hf3fs.hf3fs_connector",), _hf3fs)
LMCACHE = Place(
    tuple(f"lmcache.{each}.token_database" for each in ("inprocess.v1", "v1", "experimental")),
    _lmcache,
)
LMCACHE_SERVER = Place((f"{_HOME}.v1.lmcache_mp_connector",), _lmcache_server)
MOONCAKE_V0 = Place((f"{_HOME}.mooncake_store_connector",), _mooncake_v0)
NIXL = Place((f"{_HOME}.v1.nixl_connector", f"{_HOME}.v1.nixl.metadata"), _nixl)
PLACES = (BLOCK_HASHES, CACHE_SALT, FOLDER, HF3FS, LMCACHE, LMCACHE_SERVER, MOONCAKE_V0, NIXL)

CONNECTORS: dict[str, tuple[Place, ...]] = {
    **dict.fromkeys(("ExampleConnector", "SharedStorageConnector"), (FOLDER,)),
    **dict.fromkeys(("NixlConnector", "NixlPullConnector", "NixlPushConnector"), (NIXL,)),
    **dict.fromkeys(("OffloadingConnector", "UMBPStoreConnector"), (BLOCK_HASHES,)),
    "MooncakeStoreConnector": (BLOCK_HASHES, MOONCAKE_V0),
    **dict.fromkeys(
        ("LMCacheConnector", "LMCacheConnectorV1", "LMCacheConnectorV1Dynamic"),
        (BLOCK_HASHES, LMCACHE),
    ),
    "LMCacheMPConnector": (BLOCK_HASHES, CACHE_SALT, LMCACHE_SERVER),
    "FlexKVConnectorV1": (CACHE_SALT,),
    "HF3FSKVConnector": (HF3FS,),
    # What these hold dies with the server, or is never read back.
    **dict.fromkeys(
        "SimpleCPUOffloadConnector DecodeBenchConnector HiSparseConnector "
        "ExampleHiddenStatesConnector".split(),
        (),
    ),
}
# Between prefill and decode, these store nothing, and exchange nothing that a salt could go in.
NAMELESS = ("P2pNcclConnector", "PyNcclConnector", "MooncakeConnector", "MoRIIOConnector")
# A plugin's connector most likely goes by one of these.
LIKELIEST = (BLOCK_HASHES, CACHE_SALT, LMCACHE)


def configured(vllm_config: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each connector's name and settings."""
    transfer = getattr(vllm_config, "kv_transfer_config", None)
    return _flattened(getattr(transfer, "kv_connector", None), getattr(transfer, _EXTRA, None))


def _flattened(name: str | None, extra: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if name == "MultiConnector":
        for each in (extra or {}).get("connectors", ()):
            yield from _flattened(each.get("kv_connector"), each.get(_EXTRA))
    elif name:
        yield name, extra or {}


def _name(salt: str) -> str:
    return f"rope-shim-{salt}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _number(digest: str) -> int:
    """Python's own `hash`, which some stores use, is the same in every process only for these."""
    return int(digest[:15], 16)
