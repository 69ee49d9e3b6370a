"""`check` judges a draft only when the line asks for one, and by what its real loader writes."""

import dataclasses
import json

import pytest
import torch
from vllm.engine.arg_utils import EngineArgs

from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.scores.readings import IS_OLD
from rope_shim.compat import features
from rope_shim.core.packages import locate
from rope_shim.harness.switches import switched_off
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import checkpoints
from tests.patches import draft_pairs, quantised
from tests.patches.checked import faults, in_hub_cache, report
from tests.patches.conftest import requires
from tests.patches.draft_families import FAMILIES
from tests.patches.draft_pairs import PAIRS, Pair

pytestmark = pytest.mark.skipif(
    not features.get_rope_takes_rope_parameters(), reason="it lacks most of these drafts"
)
HAS_DRAFT_MODELS = any(
    map(locate, ("vllm.v1.spec_decode.draft_model", "vllm.v1.worker.gpu.spec_decode.standalone_ar"))
)


def made(make):
    try:
        if make is draft_pairs.draft_model and not HAS_DRAFT_MODELS:
            raise NotApplicable("this release serves no draft models")
        return make()
    except NotApplicable as reason:
        pytest.skip(str(reason))


def verdict_of_sound(kind):
    """Transformers 4 has no MTP model, and none knows Gemma 4's draft."""
    return "unchecked" if kind == "gemma4" or (kind == "mtp" and IS_OLD) else "right"


def of_family(name):
    both = made(FAMILIES[name])
    return Pair("mtp", both, both, next(name for name in both[1] if "o_proj" in name))


def judged(pair, folder, *flags):
    target, speculative = pair.save(folder)
    return report(target, "--speculative-config", speculative, *flags)


@pytest.mark.parametrize("kind", PAIRS)
def test_a_whole_draft_is_right_and_one_that_lacks_a_matrix_is_wrong(kind, tmp_path):
    found = judged(made(PAIRS[kind]), tmp_path / "whole")
    assert (found["patched"], found["mtp"]["patched"]) == (verdict_of_sound(kind), []), found
    found = judged(PAIRS[kind]().lacking(), tmp_path / "lacking")
    assert (found["stock"], found["patched"]) == ("wrong", "wrong")
    assert "nothing filled" in faults(found) or "not initialized" in faults(found)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_familys_mtp_layer_loads_whole(family, tmp_path):
    assert judged(of_family(family), tmp_path)["mtp"]["patched"] == []


@pytest.mark.parametrize("form", ["fp8", "int8", "int4", "awq", "nvfp4"])
def test_a_quantised_draft_is_built_as_it_is_stored_with_no_kernel(form, tmp_path):
    both = quantised.stored_as(form, *made(FAMILIES["GLM-4.5"]))
    pair = Pair("mtp", both, both, next(name for name in both[1] if "o_proj" in name))
    found = judged(pair, tmp_path / "whole")
    assert not faults(found)
    if IS_OLD and form in ("awq", "nvfp4"):
        pytest.skip("older releases build these only on a GPU")
    assert found["mtp"]["patched"] == [], found
    assert "o_proj" in faults(judged(pair.lacking(), tmp_path / "lacking"))


@requires("mtp.rot")
def test_a_rotation_that_nothing_applies_is_named(tmp_path):
    pair = of_family("DeepSeek-V3")
    pair.draft[1]["rot.weight"] = torch.eye(checkpoints.WIDTH)
    target, speculative = pair.save(tmp_path)
    (tmp_path / "target" / "quant_model_description.json").write_text('{"is_rot_used": true}')
    found = report(target, "--speculative-config", speculative)
    assert found["mtp"] == {"stock": ["rot.weight"], "patched": []}


def test_with_no_speculation_no_draft_is_judged(tmp_path):
    target, _ = of_family("DeepSeek-V3").lacking().save(tmp_path)
    found = report(target)
    assert (found["faults"], found["mtp"]) == ({"stock": [], "patched": []}, None)
    assert any("MTP layers" in each for each in found["not_checked"])


def test_it_is_judged_with_the_audit_switched_off(tmp_path):
    with switched_off("mtp.audit"):
        assert judged(PAIRS["eagle3"]().lacking(), tmp_path)["patched"] == "wrong"


def test_stock_is_measured_too(tmp_path):
    pair = made(draft_pairs.mtp)
    pair.target[0]["quantization_config"] = checkpoints.int8()
    found = judged(pair, tmp_path)
    assert (found["stock"], found["patched"]) == ("wrong", verdict_of_sound("mtp"))
    assert found["mtp"]["stock"]
    assert "mtp.unquantised" in found["patches"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hidden_size": 64}, "64 wide"),
        ({"vocab_size": 256}, "256 tokens"),
        ({"eagle_aux_hidden_state_layer_ids": [1, 2, 30]}, "after 30 layers"),
    ],
)
def test_a_draft_that_does_not_fit_its_target_is_wrong(change, words, tmp_path):
    pair = PAIRS["eagle3"]()
    pair.draft[0].update(change)
    assert words in faults(judged(pair, tmp_path))


def test_a_draft_that_raises_at_load_is_wrong(tmp_path):
    pair = of_family("DeepSeek-V3")
    pair.draft[1]["model.layers.1.enorm.weight"] = torch.ones(7)
    assert "it raises at load" in faults(judged(pair, tmp_path))


def test_a_checkpoint_whose_mtp_weights_were_dropped_is_wrong(tmp_path):
    pair = made(draft_pairs.mtp)
    for name in [name for name in pair.draft[1] if "mtp" in name]:
        pair.lacking(name)
    assert judged(pair, tmp_path)["patched"] == "wrong"


@pytest.mark.parametrize("family", ["DeepSeek-V3", "GLM-4.5"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_the_index_alone_will_do_for_names(family, is_whole, tmp_path):
    pair = of_family(family)
    target, speculative = (pair if is_whole else pair.lacking()).save(tmp_path)
    (tmp_path / "target" / "model.safetensors").unlink()
    index = {"weight_map": dict.fromkeys(pair.draft[1], "model-1.safetensors")}
    (tmp_path / "target" / "model.safetensors.index.json").write_text(json.dumps(index))
    found = report(target, "--speculative-config", speculative)
    assert (found["mtp"]["patched"] == []) == is_whole == (found["patched"] != "wrong"), found
    assert any("only their names" in each for each in found["not_checked"])


def test_with_no_weights_at_hand_it_is_unchecked_and_says_why(tmp_path):
    target, speculative = of_family("DeepSeek-V3").save(tmp_path)
    (tmp_path / "target" / "model.safetensors").unlink()
    found = report(target, "--speculative-config", speculative)
    assert found["patched"] == "unchecked"
    assert any("model.safetensors.index.json" in each for each in found["unchecked_because"])


@pytest.mark.parametrize("spelling", ["dotted", "flags", "file"])
def test_any_spelling_asks_for_it(spelling, tmp_path):
    if spelling == "flags" and "spec_model" not in {f.name for f in dataclasses.fields(EngineArgs)}:
        pytest.skip("this release has no such flags")
    target, speculative = PAIRS["eagle"]().lacking().save(tmp_path)
    (tmp_path / "serve.yaml").write_text(f"speculative-config: '{json.dumps(speculative)}'")
    flags = {
        "dotted": [f"--speculative-config.{key}={each}" for key, each in speculative.items()],
        "flags": ["--spec-method", "eagle", "--spec-model", tmp_path / "draft", "--spec-tokens", 2],
        "file": ["--config", tmp_path / "serve.yaml"],
    }
    assert report(target, *flags[spelling])["patched"] == "wrong"


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_folder_saved_by_speculators_names_its_own_target(is_whole, tmp_path, monkeypatch):
    pair = PAIRS["eagle3"]()
    (pair if is_whole else pair.lacking()).save(tmp_path)
    target = in_hub_cache("makers/target", pair.target[0], tmp_path, monkeypatch)
    about = {"algorithm": "eagle3", "default_proposal_method": "greedy"}
    about["proposal_methods"] = [{"proposal_type": "greedy", "speculative_tokens": 2}]
    about["verifier"] = {"architectures": ["Qwen3ForCausalLM"], "name_or_path": target}
    config = {"architectures": ["Eagle3Speculator"], "speculators_model_type": "eagle3"}
    config.update(speculators_config=about, draft_vocab_size=64, torch_dtype="bfloat16")
    config["transformer_layer_config"] = {**draft_pairs.SIZES, "model_type": "llama"}
    (tmp_path / "draft" / "config.json").write_text(json.dumps(config))
    assert report(tmp_path / "draft")["patched"] == ("right" if is_whole else "wrong")


def test_a_method_with_no_weights_has_no_draft_to_judge(tmp_path):
    target, _ = PAIRS["eagle"]().save(tmp_path)
    ngram = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 3}
    found = report(target, "--speculative-config", ngram)
    assert (found["patched"], found["mtp"]) == ("right", None)


def test_a_draft_that_is_not_there_is_bad_input(tmp_path):
    target, speculative = PAIRS["eagle"]().save(tmp_path)
    with pytest.raises(BadInput, match=r"the draft: .*nowhere"):
        report(target, "--speculative-config", {**speculative, "model": "/nowhere"})
