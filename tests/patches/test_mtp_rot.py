import importlib
import json
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rope_shim.checking.draft_weights import unrecognised_weights
from rope_shim.probing.fixtures import drafts
from tests.patches import mtp_drafts
from tests.patches.conftest import requires
from tests.patches.mtp_drafts import FLAGGED, deepseek_draft, layer_weights, matrix

pytestmark = requires("mtp.rot")
DESCRIPTION = "quant_model_description.json"


def load(draft, rot):
    return draft.load_weights([*layer_weights(draft), ("rot.weight", rot)])


def draft_in(folder, text, **more):
    (folder / DESCRIPTION).write_bytes(text)
    return deepseek_draft(drafts.settings(checkpoint=str(folder), **more))


@pytest.mark.parametrize("compiled", [False, True])
def test_every_layer_applies_the_matrix_once(compiled):
    draft = deepseek_draft(drafts.settings(layers=3, description=FLAGGED))
    loaded = load(draft, matrix())
    assert {f"model.layers.{index}.rot.weight" for index in (3, 4, 5)} <= loaded
    if compiled:
        mtp_drafts.compile_layers(draft.model)
    for step in range(3):
        mtp_drafts.assert_drafts_with(draft.model, matrix(), step)


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_the_gpu_drafts_apply_it_and_their_targets_skip_it(vendor):
    config = drafts.settings(layers=2, description=FLAGGED)
    draft = mtp_drafts.gpu_draft(vendor, config)
    load(draft, matrix())
    with drafts.tiny_parts(**mtp_drafts.GPU_PARTS):
        for step in range(2):
            mtp_drafts.assert_drafts_with(draft.model, matrix(), step)
    if hasattr(draft, "is_unused_checkpoint_weight"):
        assert not draft.is_unused_checkpoint_weight("rot.weight")
    models = importlib.import_module(f"vllm.models.deepseek_v32.{vendor}.model")
    target = drafts.hollow_deepseek(models.DeepseekV32ForCausalLM, config)
    assert target.load_weights([("rot.weight", matrix())]) == set()


@pytest.mark.parametrize("mtp_layers", [0, 1])
def test_the_target_skips_that_weight_alone(mtp_layers):
    model_class = mtp_drafts.model_module("deepseek_v2").DeepseekV3ForCausalLM
    target = drafts.hollow_deepseek(model_class, drafts.settings(layers=mtp_layers))
    assert target.load_weights([("rot.weight", matrix())]) == set()
    with pytest.raises((KeyError, ValueError), match="rot"):
        target.load_weights([("rot.weight_scale", matrix())])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["model", "layers", "2", "3", "rot", "weight", "weight_scale"])))
def test_only_that_name_is_routed_differently(parts):
    name, config = ".".join(parts), drafts.settings().model_config.hf_config
    module = mtp_drafts.model_module("deepseek_mtp")
    find = module.get_spec_layer_idx_from_weight_name
    rewrite = module.DeepSeekMTP._rewrite_spec_layer_name
    assert find(config, "rot.weight") == 3
    assert rewrite(None, 3, "rot.weight") == "model.layers.3.rot.weight"
    if name != "rot.weight":
        assert find(config, name) == find.__wrapped__(config, name)
        assert rewrite(None, 3, name) == rewrite.__wrapped__(None, 3, name)


def test_the_flag_alone_decides():
    config = drafts.settings(description=FLAGGED)
    config.model_config.hf_config.model_type = "deepseek_v3"
    assert hasattr(deepseek_draft(config).model.layers["3"], "rot")


@pytest.mark.parametrize("flag", [False, True])
def test_the_quant_config_beats_the_file(tmp_path, flag):
    text = json.dumps({"is_rot_used": not flag}).encode()
    draft = draft_in(tmp_path, text, description={"is_rot_used": flag})
    assert hasattr(draft.model.layers["3"], "rot") == flag


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "JSONDecodeError"),
        (b'{"is_rot_used": \xff}', "UnicodeDecodeError"),
        (b"[true]", "does not hold a JSON object"),
        (b'{"is_rot_used": "false"}', "not to true or false"),
        (b'{"is_rot_used": false}', 'does not set "is_rot_used"'),
    ],
)
def test_a_bad_description_is_refused_only_when_weights_load(tmp_path, text, cause):
    draft = draft_in(tmp_path, text)
    with pytest.raises(ValueError, match=f"{re.escape(str(tmp_path / DESCRIPTION))}.*{cause}"):
        load(draft, matrix())


@pytest.mark.parametrize(
    "bad", [torch.ones(1), torch.ones(16), torch.ones(16, 15), torch.ones(16, 16, dtype=torch.int8)]
)
def test_a_bad_matrix_is_refused(bad):
    with pytest.raises(ValueError, match=r"rot\.safetensors.*floating point of shape \[16, 16\]"):
        load(deepseek_draft(drafts.settings(description=FLAGGED)), bad)


def test_only_a_first_load_of_real_weights_must_hold_the_matrix():
    config = drafts.settings(description=FLAGGED)
    draft = deepseek_draft(config)
    with pytest.raises(ValueError, match=r"have no rot\.weight"):
        draft.load_weights(layer_weights(draft))
    load(draft, matrix())
    draft.load_weights(layer_weights(draft))
    mtp_drafts.assert_drafts_with(draft.model, matrix())

    config.load_config.load_format = "dummy"
    assert deepseek_draft(config).load_weights(layer_weights(draft))


def test_a_hub_that_fails_stops_only_a_checkpoint_that_has_the_matrix(monkeypatch):
    def fail(*args):
        raise ConnectionError("the hub is down")

    monkeypatch.setattr("vllm.transformers_utils.repo_utils.get_hf_file_to_dict", fail)
    draft = deepseek_draft(drafts.settings(checkpoint="tiny/model"))
    assert draft.load_weights(layer_weights(draft))
    with pytest.raises(ValueError, match=f"tiny/model/{DESCRIPTION} could not.*the hub is down"):
        load(draft, matrix())


def test_the_matrix_is_recognised_for_deepseeks_draft_alone():
    config = {"model_type": "glm_moe_dsa", "num_hidden_layers": 3, "num_nextn_predict_layers": 1}
    assert unrecognised_weights(config, ["rot.weight"]) == []
    assert unrecognised_weights({**config, "model_type": "glm4_moe"}, ["rot.weight"]) == [
        "rot.weight"
    ]
