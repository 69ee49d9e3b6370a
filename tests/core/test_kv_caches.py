from types import SimpleNamespace
from unittest import mock

import pytest

from rope_shim.host import kv_caches
from rope_shim.host.report import Report

CHANGED = Report(("rope.a v1", "rope.b v2"), ("rope.a v1",))
NIXL, LMCACHE = {"kv_connector": "NixlConnector"}, {"kv_connector": "LMCacheConnectorV1"}


def extra(**settings):
    return {"kv_connector_extra_config": settings}


@pytest.mark.parametrize(
    ("transfer", "report", "has_hash", "named"),
    [
        (LMCACHE, CHANGED, True, "LMCacheConnectorV1"),
        (LMCACHE, Report(unknown=("site.mine v1",)), True, "LMCacheConnectorV1"),
        (LMCACHE, Report(acted=("rope.b v2",)), True, None),
        ({"kv_connector": "SharedStorageConnector"}, CHANGED, False, "SharedStorageConnector"),
        (NIXL, CHANGED, True, None),
        (NIXL, CHANGED, False, "NixlConnector"),
        ({**NIXL, **extra(enforce_handshake_compat=False)}, CHANGED, True, "NixlConnector"),
        (
            {"kv_connector": "MultiConnector", **extra(connectors=[NIXL, LMCACHE])},
            CHANGED,
            True,
            "and LMCacheConnectorV1 cannot",
        ),
        ({"kv_connector": "OffloadingConnector"}, CHANGED, True, None),
        (None, CHANGED, True, None),
    ],
)
def test_a_connector_that_cannot_tell_gets_one_warning(
    monkeypatch, capsys, transfer, report, has_hash, named
):
    monkeypatch.setattr(kv_caches, "_has_nixl_hash", lambda: has_hash)
    config = SimpleNamespace(kv_transfer_config=transfer and SimpleNamespace(**transfer))
    kv_caches.KvCaches(mock.Mock()).warn_of_unchecked(config, report)
    lines = capsys.readouterr().err.splitlines()
    assert [named in line for line in lines] == ([True] if named else [])


def test_a_digest_changes_with_the_patches_that_change_keys_and_with_no_other():
    stock = "0123abcd"
    assert Report(acted=("rope.b v2",)).salted(stock) == stock
    assert CHANGED.salted(stock) == Report(("rope.a v1",), ("rope.a v1",)).salted(stock)
    assert len({stock, CHANGED.salted(stock), Report((), ("rope.a v2",)).salted(stock)}) == 3


def test_the_reports_of_several_workers_are_merged():
    vision = Report(("rope.c v1",), ("rope.c v1",))
    merged = Report.merged([CHANGED.as_text(), vision.as_text(), CHANGED.as_text()])
    assert merged.changed_keys == ("rope.a v1", "rope.c v1")
