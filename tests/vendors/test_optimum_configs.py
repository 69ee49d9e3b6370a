"""What the optimum libraries make of a config, beside the transformers 4 that they pin."""

import json

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from rope_shim.compat.features import transformers_has_rope_parameters
from rope_shim.core.packages import locate
from rope_shim.harness.switches import switched

pytestmark = pytest.mark.skipif(transformers_has_rope_parameters(), reason="it reads both")
SIZES = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 8, "num_hidden_layers": 1}
SIZES.update(num_attention_heads=1, max_position_embeddings=64, pad_token_id=0)
TRAINED = "original_max_position_embeddings"
LINEAR = {"rope_type": "linear", "factor": 2.0}
BY_4 = {"rope_theta": 5e5, "rope_scaling": LINEAR}
BY_5 = {"rope_parameters": {**LINEAR, "rope_theta": 5e5}, "transformers_version": "5.0.0"}


@pytest.fixture
def load(tmp_path):
    """The config of the model that the library loads. With no document, from the last one."""
    if locate("optimum.rbln"):
        from optimum.rbln import RBLNLlamaForCausalLM

        def read(**kwargs):
            return RBLNLlamaForCausalLM.get_pytorch_model(str(tmp_path), **kwargs).config
    else:
        from optimum.habana.transformers.modeling_utils import adapt_transformers_to_gaudi

        adapt_transformers_to_gaudi()

        def read(**kwargs):
            return AutoConfig.from_pretrained(tmp_path, **kwargs)

    def loaded(document=None, **kwargs):
        if document:
            whole = {"model_type": "llama", **SIZES, **document}
            (tmp_path / "config.json").write_text(json.dumps(whole))
        weights = {"model.norm.weight": torch.ones(16)}
        save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
        return read(**kwargs)

    return loaded


@pytest.mark.parametrize("document", [BY_4, BY_5], ids=["saved by 4", "saved by 5"])
def test_a_callers_setting_beats_the_file_and_leaves_the_rest(load, document):
    config = load(document, rope_theta=1e6)
    assert (config.rope_theta, config.rope_scaling["factor"]) == (1e6, 2)
    config = load(document, rope_scaling=None)
    assert (config.rope_theta, config.rope_scaling) == (5e5, None)


YARN = {"rope_type": "yarn", "factor": 4.0}


@pytest.mark.parametrize(
    "document",
    [{"rope_scaling": YARN}, {"rope_parameters": {**YARN, "rope_theta": 1e4, TRAINED: 64}}],
    ids=["saved by 4", "saved by 5"],
)
def test_yarn_keeps_its_factor_where_the_lengths_are_equal(load, document):
    frequencies, _ = ROPE_INIT_FUNCTIONS["yarn"](load(document), "cpu")
    assert float(frequencies[-1]) == pytest.approx(1e4 ** (-14 / 16) / 4)


def test_a_scaling_that_was_taken_out_stays_out(load, tmp_path):
    config = load(BY_5)
    config.rope_scaling = None
    config.save_pretrained(tmp_path)
    config = load()
    assert (config.rope_theta, config.rope_scaling) == (5e5, None)


@pytest.mark.skipif(bool(locate("optimum.rbln")), reason="its loader here is Llama's")
def test_phi_3_is_saved_so_that_it_loads_with_no_shim(load, tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
    rope = {"rope_type": "longrope", "rope_theta": 5e5, TRAINED: 32, **factors}
    load({"model_type": "phi3", TRAINED: 32, "rope_parameters": rope}).save_pretrained(tmp_path)
    with switched(ROPE_SHIM_DISABLE="all"):
        config = AutoConfig.from_pretrained(tmp_path)
    assert (config.rope_theta, config.rope_scaling) == (5e5, {"type": "longrope", **factors})
