import pytest

from tests import forks
from tests.engine.conftest import SCRIPTS, score

pytestmark = pytest.mark.engine


def test_a_server_with_its_version_hidden_answers_as_with_the_true_one(engine, qwen_vl, tmp_path):
    forks.renumbered(engine.environment, tmp_path, f"{forks.HIDDEN}+cpu")
    usual = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "ROPE_SHIM_STRICT": 1}
    true = score(engine, qwen_vl, {}, **usual)
    hidden = score(engine, qwen_vl, {}, **usual, PYTHONPATH=f"{tmp_path}:{SCRIPTS}")
    assert (hidden["tokens"], hidden["logprobs"]) == (true["tokens"], true["logprobs"])
    assert "changed by mrope.yarn-ramp" in hidden["stderr"]
    assert hidden["stderr"].count("is untested, and was taken for 0.32.0") == 1
    assert "untested" not in true["stderr"]
