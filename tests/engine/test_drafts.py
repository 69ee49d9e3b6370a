"""Drafts that stock vLLM serves wrongly, in the whole engine. Strict mode makes the audit count."""

import pytest

from tests.engine.conftest import SCRIPTS
from tests.environments import ROOT

pytestmark = pytest.mark.engine
VISION_TOWERS_ROWS = 8192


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
    assert max(stock["rows"]) >= 2**18
    assert 256 <= max(set(patched["rows"]) - {VISION_TOWERS_ROWS}) < 512
    assert patched["tokens"] == stock["tokens"]
    assert patched["text is right"]
    assert patched["acceptance"] >= 0.8
