"""Drafts that stock vLLM serves wrongly, in the whole engine. Strict mode makes the audit count."""

import pytest

from tests.engine.conftest import SCRIPTS
from tests.environments import ROOT

pytestmark = pytest.mark.engine


def serve(engine, case, **variables):
    path = f"{SCRIPTS}:{ROOT / 'tests' / 'patches'}"
    usual = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "ROPE_SHIM_STRICT": 1, "PYTHONPATH": path}
    return engine.run("perfect_drafts.py", case, **usual, **variables)


@pytest.mark.parametrize("case", ["with_override", "quantised", "ernie"])
def test_nearly_every_draft_is_accepted(engine, case):
    result = serve(engine, case)
    assert result["text is right"]
    assert result["acceptance"] >= 0.95


def test_a_request_that_fills_a_cut_table_gives_stocks_tokens(engine):
    stock = serve(engine, "to_the_last_token", ROPE_SHIM_DISABLE="all")
    patched = serve(engine, "to_the_last_token")
    assert patched["rows"] < 512 < stock["rows"]
    assert patched["tokens"] == stock["tokens"]
    assert patched["text is right"]
    assert patched["acceptance"] >= 0.8
