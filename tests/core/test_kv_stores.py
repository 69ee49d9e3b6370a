from types import SimpleNamespace
from unittest import mock

import pytest

from rope_shim.core.errors import Refusal
from rope_shim.core.fingerprint import salted
from rope_shim.host import kv_connectors
from rope_shim.host.kv_stores import KvStores
from rope_shim.host.model_load import ModelLoad
from rope_shim.host.report import Report
from tests.environments import ROOT

CHANGED = Report(("rope.a v1", "rope.b v2"), ("rope.a v1",))
NIXL, P2P = {"kv_connector": "NixlConnector"}, {"kv_connector": "P2pNcclConnector"}


def config(transfer=None, workers=1, **extra):
    transfer = transfer and SimpleNamespace(**transfer, kv_connector_extra_config=extra)
    parallel = SimpleNamespace(world_size=workers)
    return SimpleNamespace(kv_transfer_config=transfer, parallel_config=parallel)


def engine(has_failed=False):
    return mock.Mock(has_failed=lambda purpose, module: has_failed)


@pytest.mark.parametrize(
    ("vllm_config", "report", "named"),
    [
        (config(P2P), CHANGED, "P2pNcclConnector"),
        (config(P2P), Report(unknown=("site.mine v1",)), "P2pNcclConnector"),
        (config(P2P), Report(acted=("rope.b v2",)), None),
        (config({"kv_connector": "APluginsOwn"}), CHANGED, "APluginsOwn"),
        (config(NIXL), CHANGED, None),
        (config(NIXL, enforce_handshake_compat=False), CHANGED, "NixlConnector"),
        (config({"kv_connector": "MultiConnector"}, connectors=[NIXL, P2P]), CHANGED, "and P2p"),
        (config({"kv_connector": "LMCacheConnectorV1"}), CHANGED, None),
        (config(), CHANGED, None),
    ],
)
def test_a_connector_that_cannot_tell_gets_one_warning(capsys, vllm_config, report, named):
    KvStores(engine()).warn_of_unchecked(vllm_config, report)
    lines = capsys.readouterr().err.splitlines()
    assert [named in line for line in lines] == ([True] if named else [])


def test_the_docs_name_every_connector():
    page = (ROOT / "docs" / "deployment.md").read_text()
    names = (*kv_connectors.CONNECTORS, *kv_connectors.NAMELESS)
    assert [name for name in names if f"`{name}`" not in page] == []


def test_a_store_that_cannot_take_its_salt_stops_only_a_server_that_needs_one():
    stores, served = KvStores(engine(has_failed=True)), config({"kv_connector": "HF3FSKVConnector"})
    stores.use(served, "")
    with pytest.raises(Refusal, match="HF3FSKVConnector cannot be told"):
        stores.use(served, CHANGED.salt)


def test_a_digest_changes_with_the_patches_that_change_keys_and_with_no_other():
    stock, other = "0123abcd", Report((), ("rope.a v1",), key_values=("rope.a v1 4",))
    assert salted(stock, Report(acted=("rope.b v2",)).salt) == stock
    assert CHANGED.salt == Report(("rope.a v1",), ("rope.a v1",)).salt
    assert len({"", CHANGED.salt, Report((), ("rope.a v2",)).salt, other.salt}) == 4


def meet(*workers, transfer=None):
    executor = SimpleNamespace(vllm_config=config(transfer, len(workers)))
    executor.collective_rpc = lambda function: list(map(function, workers))
    ModelLoad(engine())._meet(executor)


def worker(report, runs="same"):
    return SimpleNamespace(
        _rope_shim_report=report.as_text(), _rope_shim_runs=[runs], _rope_shim_use=mock.Mock()
    )


def test_every_pipeline_stage_is_told_one_salt():
    stages = worker(CHANGED), worker(Report()), worker(Report(("rope.c v1",), ("rope.c v1",)))
    meet(*stages, transfer=NIXL)
    for stage in stages:
        stage._rope_shim_use.assert_called_once_with(Report((), ("rope.a v1", "rope.c v1")).salt)


def test_workers_that_would_compute_different_models_are_refused():
    without_shim = SimpleNamespace()
    meet(worker(Report()), without_shim)  # nothing was changed, so they agree
    with pytest.raises(Refusal, match="one has no rope-shim"):
        meet(worker(CHANGED), without_shim)
    with pytest.raises(Refusal, match="their patches differ"):
        meet(worker(CHANGED), worker(CHANGED, "other"))
