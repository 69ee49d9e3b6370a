"""LongRoPE in vLLM 0.11.0's own scheduler and runner, against transformers."""

import pytest

from tests import environments
from tests.engine.conftest import Engine

pytestmark = pytest.mark.engine


def test_each_request_keeps_one_table_however_it_is_chunked_or_cached(tmp_path):
    environment = environments.official("0.11.0").install_shim(environments.shim_wheel())
    result = Engine(environment, tmp_path).run("longrope.py", {})
    assert {name: error for name, error in result["errors"].items() if error > 1e-3} == {}
    assert result["cached"] == [0, 0, 288]
    assert result["grown"] == [10, "length"]
