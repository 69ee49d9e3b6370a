import importlib
import json
import re
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rope_shim.harness.switches import switched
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
def test_a_bad_description_warns_and_the_draft_goes_without(tmp_path, capsys, text, cause):
    draft = draft_in(tmp_path, text)
    load(draft, matrix())
    assert re.search(f"{re.escape(str(tmp_path / DESCRIPTION))}.*{cause}", capsys.readouterr().err)
    assert_is_stock(draft)


def assert_is_stock(draft):
    assert not hasattr(draft.model.layers["3"], "rot")
    mtp_drafts.assert_drafts_with(draft.model, torch.eye(drafts.WIDTH))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (b"", "JSONDecodeError"),
        (b'{"is_rot_used": true}', "have no rot.weight"),
        (b'{"is_rot_used": null}', ""),
        (b"{}", ""),
    ],
)
def test_an_ordinary_checkpoint_loads_whatever_its_description(tmp_path, capsys, text, warning):
    draft = draft_in(tmp_path, text)
    listed = {name for name, _ in draft.named_parameters() if ".rot." in name}
    assert listed <= draft.load_weights(layer_weights(draft))
    draft.load_weights(layer_weights(draft))
    said = capsys.readouterr().err
    assert (warning in said, said.count("WARNING")) == (True, bool(warning))
    assert_is_stock(draft)


@pytest.mark.parametrize(
    "bad", [torch.ones(1), torch.ones(16), torch.ones(16, 15), torch.ones(16, 16, dtype=torch.int8)]
)
def test_a_bad_matrix_stops_only_a_strict_server(bad, capsys):
    cause = r"rot\.safetensors.*floating point of shape \[16, 16\]"
    draft = deepseek_draft(drafts.settings(description=FLAGGED))
    with switched(ROPE_SHIM_STRICT="1"), pytest.raises(ValueError, match=cause):
        load(draft, bad)
    load(draft, bad)
    assert re.search(cause, capsys.readouterr().err)
    assert_is_stock(draft)


@pytest.mark.parametrize("load_format", ["auto", "dummy"])
def test_weights_may_come_again_and_in_batches(load_format, capsys):
    config = drafts.settings(description=FLAGGED)
    config.load_config.load_format = load_format
    draft = deepseek_draft(config)
    if load_format == "dummy":
        draft.load_weights(layer_weights(draft))
    load(draft, matrix())
    draft.load_weights(layer_weights(draft))
    mtp_drafts.assert_drafts_with(draft.model, matrix())
    assert "WARNING" not in capsys.readouterr().err


def test_a_matrix_that_no_loader_fills_changes_nothing():
    draft = deepseek_draft(drafts.settings(description=FLAGGED))
    layer = draft.model.layers["3"]
    with drafts.tiny_parts():
        type(layer).__init__(layer, drafts.settings(description=FLAGGED), "model.layers.3")
    mtp_drafts.assert_drafts_with(draft.model, torch.eye(drafts.WIDTH))


@pytest.mark.parametrize("answer", [FLAGGED, ConnectionError("the hub is down")])
def test_the_hub_is_asked_only_about_a_checkpoint_that_has_the_matrix(monkeypatch, capsys, answer):
    hub = mock.Mock(side_effect=[answer])
    monkeypatch.setattr("vllm.transformers_utils.repo_utils.get_hf_file_to_dict", hub)
    ordinary, rotated = (deepseek_draft(drafts.settings(checkpoint="tiny/model")) for _ in "ab")
    ordinary.load_weights(layer_weights(ordinary))
    assert not hub.called
    load(rotated, matrix())
    if answer is FLAGGED:
        mtp_drafts.assert_drafts_with(rotated.model, matrix())
    else:
        assert "the hub is down" in capsys.readouterr().err
        assert_is_stock(rotated)
