import json

import pytest
import torch
from safetensors.torch import save_file

from rope_shim.checking.read import weights
from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import BadInput
from rope_shim.harness import models
from rope_shim.probing.fixtures import drafts
from tests.patches.conftest import requires
from tests.patches.mtp_drafts import model_module


@requires("mtp.mimo-layer-index")
@pytest.mark.parametrize("target_layers", [0, 36], ids=["V0", "V1"])
def test_mimos_weights_load_into_its_real_layers(target_layers):
    module, settings = model_module("mimo_mtp"), drafts.settings()
    config = settings.model_config.hf_config
    config.num_hidden_layers = target_layers
    predictor = drafts.build(
        module.MiMoMultiTokenPredictor, settings, Qwen2DecoderLayer=drafts.Block
    )
    draft = models.hollow(module.MiMoMTP, config=config, model=predictor)
    gain = drafts.Norm().weight + 1
    draft.load_weights([("model.mtp_layers.0.token_layernorm.weight", gain)])
    assert predictor.mtp_layers[str(target_layers)].token_layernorm.weight.equal(gain)


def headers_in(folder):
    return weights.read(Source(str(folder)), folder, set).headers


def test_weights_are_known_from_their_headers_or_else_from_the_index(tmp_path):
    save_file({"in.header": torch.zeros(3)}, file := tmp_path / weights.SINGLE)
    assert headers_in(tmp_path) == {weights.SINGLE: {"in.header": ("F32", (3,))}}
    file.write_bytes(b"\xff" * 9)
    with pytest.raises(BadInput, match=r"cannot read .*model\.safetensors"):
        headers_in(tmp_path)
    file.unlink()
    (tmp_path / weights.INDEX).write_text(json.dumps({"weight_map": {"in.index": "x"}}))
    assert headers_in(tmp_path) == {"x": {"in.index": None}}


@pytest.mark.parametrize("index", [{}, {"weight_map": {"a": "../elsewhere"}}])
def test_a_broken_index_is_named(index, tmp_path):
    (tmp_path / weights.INDEX).write_text(json.dumps(index))
    with pytest.raises(BadInput, match=weights.INDEX):
        headers_in(tmp_path)
