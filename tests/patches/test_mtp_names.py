import json

import pytest
import torch
from safetensors.torch import save_file

from rope_shim.checking.draft.weight_names import unrecognised_weights
from rope_shim.checking.read import files
from rope_shim.checking.read.limits import BadInput
from rope_shim.harness import models
from rope_shim.probing.fixtures import drafts
from tests.patches.conftest import requires
from tests.patches.mtp_drafts import model_module

SIZES = {"num_hidden_layers": 3, "num_nextn_predict_layers": 1}


def test_glm_ocrs_nested_weights_reach_the_draft():
    model_module("glm_ocr_mtp")
    names = [f"model.language_model.layers.3.{part}.weight" for part in ("enorm", "mlp.down_proj")]
    assert unrecognised_weights({"model_type": "glm_ocr", "text_config": SIZES}, names) == []


def test_only_mtp_weights_that_miss_the_draft_are_listed():
    model_module("deepseek_mtp")
    lost = ["language_model.model.layers.3.enorm.weight", "layers.3.enorm.weight"]
    fine = ["model.layers.3.enorm.weight", "model.layers.3.embed_tokens.weight"]
    others = ["layers.2.mlp.weight", "layers.30.mlp.weight", "visual.layers.3.weight", "lm_head"]
    config = {"model_type": "deepseek_v3", **SIZES}
    assert unrecognised_weights(config, [*fine, *lost, *others]) == lost


def test_a_release_without_the_family_recognises_nothing():
    names = ["model.layers.3.enorm.weight"]
    lost = [] if models.has_model("glm4_moe_lite_mtp") else names
    assert unrecognised_weights({"model_type": "glm4_moe_lite", **SIZES}, names) == lost


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"model_type": "llama", **SIZES},
        {"model_type": "deepseek_v3"},
        {"model_type": "deepseek_v3", **SIZES, "num_nextn_predict_layers": "1"},
        {"model_type": "glm_ocr", "text_config": [1]},
    ],
)
def test_an_unknown_or_malformed_config_gets_no_answer(config):
    assert unrecognised_weights(config, ["model.layers.3.enorm.weight"]) is None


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


def test_weight_names_come_from_the_index_or_else_the_headers(tmp_path):
    save_file({"in.header": torch.zeros(1)}, tmp_path / "model.safetensors")
    assert files.weight_names(str(tmp_path)) == ["in.header"]
    (tmp_path / "cut.safetensors").write_bytes(b"\xff" * 9)
    with pytest.raises(BadInput, match=r"cannot read .*cut"):
        files.weight_names(str(tmp_path))
    (tmp_path / files.INDEX).write_text(json.dumps({"weight_map": {"in.index": "x"}}))
    assert files.weight_names(str(tmp_path)) == ["in.index"]
