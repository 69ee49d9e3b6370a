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
    assert max(stock["rows"]) >= 2**23
    assert 256 <= max(set(patched["rows"]) - {VISION_TOWERS_ROWS}) < 512
    assert patched["tokens"] == stock["tokens"]
    assert patched["text is right"]
    assert patched["acceptance"] >= 0.8


@pytest.mark.parametrize("kind", ["mtp", "eagle", "eagle3", "dflash", "draft_model", "gemma4"])
def test_a_whole_draft_starts_in_strict_mode_and_one_that_lacks_a_matrix_does_not(engine, kind):
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "ROPE_SHIM_STRICT": 1}
    variables["PYTHONPATH"] = f"{SCRIPTS}:{ROOT}"
    whole = engine.run("audited_drafts.py", [kind, True], **variables)
    assert len(whole.get("tokens", ())) == 4, whole
    lacking = engine.run("audited_drafts.py", [kind, False], **variables)
    assert "loaded wrongly: nothing filled" in lacking.get("refused", ""), lacking


def test_acceptance_is_the_same_after_a_sleep_and_a_reload(engine):
    path = f"{SCRIPTS}:{ROOT / 'tests' / 'patches'}"
    result = engine.run("sleeping.py", None, VLLM_ENABLE_V1_MULTIPROCESSING=0, PYTHONPATH=path)
    assert result["after"] == result["before"] >= 0.95
    assert result["said_by_then"] == []
    # A second sleep, after which only the target is reloaded.
    assert result["right"]
    assert [("sleep" in each, "rope-shim check" in each) for each in result["said"]] == [
        (True, False),
        (False, True),
    ]
