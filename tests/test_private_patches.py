"""The examples of docs/private-patches.md, as they stand on the page."""

import json
import re

import pytest

from tests import environments

pytestmark = pytest.mark.commands
LAYER = """
from rope_shim.compat.get_rope import on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.probing import Finding, in_vllm

def apply(target):
    on_get_rope(target, amend)
    other = Target(target.module, target._swaps, "site.wrapper", target.rank)
    other.wrap("get_rope")(lambda original, *args, **kwargs: original(*args, **kwargs))

def amend(call):
    if call.caller and call.caller.is_one_of("LlamaAttention") and call.caller.config.vocab_size:
        call.set_theta(5.0)

@in_vllm()
def probe():
    from transformers import LlamaConfig
    from vllm.model_executor.models.llama import LlamaAttention

    config = LlamaConfig(hidden_size=64, num_attention_heads=1)
    config.rope_parameters = {"rope_type": "default", "rope_theta": 10000}
    layer = LlamaAttention(config, 64, 1, 1, prefix="layers.0")
    return Finding.check(layer.rotary_emb.base == 5, f"theta {layer.rotary_emb.base}")
"""


def test_both_examples_and_a_probe_that_builds_a_layer(tmp_path):
    page = (environments.ROOT / "docs" / "private-patches.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.S):
        (tmp_path / name).write_text(code)
    (tmp_path / "layer.py").write_text(LAYER)
    entries = re.findall(r"```toml\n(.*?)```", page, re.S)
    entries.append(re.sub("null.beta", "layer", entries[0]))
    (tmp_path / "site.toml").write_text("".join(entries))

    ids = ["site.null-beta", "site.draft-names", "site.layer"]
    environment = environments.official("0.13.0").install_shim(environments.shim_wheel())
    command = ("-m", "rope_shim", "verify", "--json", *ids)
    process = environment.run(*command, ROPE_SHIM_CONFIG=tmp_path / "site.toml")
    results = json.loads(process.stdout)["patches"]
    assert [each["verdict"] for each in results] == ["fixed"] * 3, results
