"""Each of vLLM's real connectors names a block by the salt, and without one just as stock does."""

import importlib
import inspect
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from rope_shim.core.packages import locate
from rope_shim.core.swaps import Swaps, Target
from rope_shim.host import kv_connectors


def block_hashes(module):
    if not hasattr(module, "init_none_hash"):
        pytest.skip("no connector of this release reads vLLM's block hashes")
    home = importlib.import_module(
        "vllm.utils.hashing" if locate("vllm.utils.hashing") else "vllm.utils"
    )
    with mock.patch.dict("os.environ", PYTHONHASHSEED="0"):
        module.init_none_hash(home.sha256)
    return module.hash_block_tokens(home.sha256, None, [1, 2, 3])


def cache_salt(module):
    from vllm import SamplingParams

    names = inspect.signature(module.Request).parameters
    required = {name: None for name, each in names.items() if each.default is each.empty}
    given = {**required, "prompt_token_ids": [1], "sampling_params": SamplingParams()}
    salts = [module.Request(**given, cache_salt=each).cache_salt for each in (None, "a", "b" * 128)]
    assert len(set(salts)) == 3  # tenants stay apart
    assert len(salts[2]) <= 128
    return tuple(salts)


def folder(module):
    owner = getattr(module, "ExampleConnector", None) or module.SharedStorageConnector
    connector, more = SimpleNamespace(_storage_path="store"), {}
    if "mm_hashes" in inspect.signature(owner._generate_foldername_debug).parameters:
        more["mm_hashes"] = []
    (name,) = {owner._generate_foldername_debug(connector, torch.arange(3), **more) for _ in "ab"}
    return name


def hf3fs(module):
    connector = object.__new__(module.HF3FSKVConnector)
    connector._block_size = 2
    return connector._generate_block_hashes([1, 2, 3, 4], 0)[-1]


def mooncake_v0(module):
    return module.MooncakeStoreConnector.tensor_hash(torch.arange(3))


def nixl(module):
    if function := getattr(module, "compute_nixl_compatibility_hash", None):
        config = mock.MagicMock()
        names = list(inspect.signature(function).parameters)[1:]
        with mock.patch("vllm.config.utils.hash_factors", return_value="0" * 64):
            return function(config, **dict.fromkeys(names, "pull"))
    worker = SimpleNamespace(backend_name="FLASH_ATTN")
    with pytest.raises((StopIteration, AttributeError)):  # what follows needs a device
        module.NixlConnectorWorker.register_kv_caches(worker, {})
    return worker.backend_name


NAMES = {
    kv_connectors.BLOCK_HASHES: block_hashes,
    kv_connectors.CACHE_SALT: cache_salt,
    kv_connectors.FOLDER: folder,
    kv_connectors.HF3FS: hf3fs,
    kv_connectors.MOONCAKE_V0: mooncake_v0,
    kv_connectors.NIXL: nixl,
}


@pytest.mark.parametrize("place", NAMES, ids=lambda place: NAMES[place].__name__)
def test_only_servers_with_the_same_salt_agree(place):
    if not (home := next(filter(locate, place.modules), None)):
        pytest.skip("this release has no such connector")
    module, swaps, salts, names = importlib.import_module(home), Swaps(), [], []
    stock = NAMES[place](module)
    place.put(Target(module, swaps, "test", 0), lambda: salts[-1])
    try:
        for salt in ("", "0a" * 8, "0a" * 8, "1b" * 8):
            salts.append(salt)
            names.append(NAMES[place](module))
    finally:
        swaps.undo("test")
    assert (names[0], names[1]) == (stock, names[2])
    assert len(set(names)) == 3


def test_every_connector_that_vllm_ships_is_salted_or_named_in_the_docs():
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    known = {*kv_connectors.CONNECTORS, *kv_connectors.NAMELESS, "MultiConnector"}
    assert set(KVConnectorFactory._registry) - known == set()
