import pytest

from tests.engine.conftest import score

pytestmark = pytest.mark.engine

# A site's own patch. Unlike a change to a table, it is baked into the compiled graph.
CONFIG = """
[patches."site.blind"]
version = 1
summary = "puts every token at position 0"
module = "blind.py"
requires = { vllm = "==0.32.*" }
hooks = ["vllm.model_executor.layers.rotary_embedding.mrope"]
"""
PATCH = """
def apply(target):
    @target.wrap("MRotaryEmbedding.forward")
    def blind(original, rope, positions, *args):
        return original(rope, positions * 0, *args)
"""


def test_each_setting_of_a_patch_has_a_graph_of_its_own(engine, qwen_vl, tmp_path):
    (tmp_path / "site.toml").write_text(CONFIG)
    (tmp_path / "blind.py").write_text(PATCH)
    right, graphs = [], []
    for disabled in ("site.blind", "", "site.blind", ""):
        result = score(
            engine,
            qwen_vl,
            {"enforce_eager": False},
            VLLM_CACHE_ROOT=tmp_path / "cache",
            VLLM_ENABLE_V1_MULTIPROCESSING=0,
            VLLM_USE_AOT_COMPILE=1,
            ROPE_SHIM_CONFIG=tmp_path / "site.toml",
            ROPE_SHIM_DISABLE=disabled,
        )
        right.append(result["error"] < 0.08)
        graphs.append(len(list(tmp_path.glob("cache/**/torch_aot_compile/*/*/model"))))
    assert right == [True, False, True, False]
    assert graphs == [1, 2, 2, 2]
