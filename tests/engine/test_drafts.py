"""Drafts that stock vLLM serves wrongly, in the whole engine. Strict mode makes the audit count."""

import pytest

from tests.engine.conftest import SCRIPTS
from tests.environments import ROOT

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("case", ["with_override", "quantised", "ernie", "to_the_last_token"])
def test_nearly_every_draft_is_accepted(engine, case):
    path = f"{SCRIPTS}:{ROOT / 'tests' / 'patches'}"
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "ROPE_SHIM_STRICT": 1, "PYTHONPATH": path}
    result = engine.run("perfect_drafts.py", case, **variables)
    assert result["text is right"]
    assert result["acceptance"] >= (0.8 if case == "to_the_last_token" else 0.95)
