"""LongRoPE in vLLM 0.11.0's own scheduler and runner, against transformers."""

import pytest

from tests.engine.builds import KERNELS, Build
from tests.engine.conftest import SCRIPTS, Engine

pytestmark = pytest.mark.engine


def test_each_request_keeps_one_table_however_it_is_chunked_or_cached(tmp_path):
    old = Build("0.11.0")
    variables = {**old.variables, "VLLM_ENABLE_V1_MULTIPROCESSING": 0}
    variables["PYTHONPATH"] = f"{SCRIPTS}:{KERNELS}"
    result = Engine(old.build(), tmp_path, **variables).run("longrope.py", {})
    assert {name: error for name, error in result["errors"].items() if error > 1e-3} == {}
    assert result["cached"] == [0, 0, 288]
    assert result["grown"] == [10, "length"]
