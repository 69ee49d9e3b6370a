"""What a model's constructor finds, for configs and overrides in each spelling."""

import argparse
import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

from rope_shim.bootstrap import ENGINE
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.rope_settings import read_ropes
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.checking.read.spellings import with_overrides
from rope_shim.compat import features
from rope_shim.harness import configs, models, world
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched_off
from rope_shim.host.report import Report, sentence
from rope_shim.patches.config import _parsed, _settings
from tests.patches.conftest import requires

TRAINED = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, TRAINED: 1024}
OLD = {**configs.LLAMA, "rope_theta": 5e6}
NEW = {**configs.LLAMA, "rope_parameters": {"rope_type": "default", "rope_theta": 5e6}}


@pytest.fixture(autouse=True, scope="module")
def on_a_cpu():
    with world.alone_on_cpu():
        yield


def seen(document, overrides=None, **options):
    parsed = configs.parse(
        document, **options, **({"hf_overrides": overrides} if overrides else {})
    )
    found = configs.settings(parsed)
    return found.get("rope_type", "default"), found["rope_theta"], parsed.max_model_len


@pytest.mark.parametrize("document", [OLD, NEW], ids=["old", "new"])
@pytest.mark.parametrize("spelling", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize(
    "scaling", [YARN, {"type": "yarn", "factor": 4.0}], ids=["in full", "short"]
)
def test_an_override_keeps_theta_and_gives_its_length(document, spelling, scaling):
    assert seen(document, {spelling: scaling}) == ("yarn", 5e6, 4096)


@pytest.mark.parametrize("spelling", ["rope_scaling", "rope_parameters"])
def test_a_null_removes_the_scaling(spelling):
    assert seen({**OLD, "rope_scaling": YARN}, {spelling: None}) == ("default", 5e6, 1024)


@pytest.mark.parametrize(
    "spelled",
    [{"rope_theta": 5e4}, {"rope_parameters": {"rope_type": "axial", "rope_theta": 5e4}}],
    ids=["old", "new"],
)
def test_a_vision_tower_keeps_its_theta_in_either_spelling(spelled, tmp_path):
    from transformers import PixtralVisionModel
    from vllm.transformers_utils.config import get_config

    tower = {"model_type": "pixtral", "num_hidden_layers": 0, "image_size": 32, **spelled}
    document = {"model_type": "llava", "text_config": NEW, "vision_config": tower}
    (tmp_path / "config.json").write_text(json.dumps(document))
    parsed = get_config(str(tmp_path), trust_remote_code=False).vision_config
    frequencies = PixtralVisionModel(parsed).patch_positional_embedding.inv_freq
    slowest = frequencies[frequencies > 0].min().item()
    assert slowest == pytest.approx(5e4 ** (-62 / 64), rel=1e-4)  # of a head of 64


@pytest.mark.parametrize("theta", ["10000.0", None])
def test_a_towers_theta_that_is_no_number_is_read_as_on_stock(theta, tmp_path):
    from vllm.transformers_utils.config import get_config

    tower = {
        "model_type": "pixtral",
        "rope_parameters": {"rope_type": "default", "rope_theta": theta},
    }
    document = {"model_type": "llava", "text_config": NEW, "vision_config": tower}
    (tmp_path / "config.json").write_text(json.dumps(document))
    with switched_off("config.spelling"):
        stock = get_config(str(tmp_path), trust_remote_code=False).vision_config
    assert get_config(str(tmp_path), trust_remote_code=False).vision_config == stock


def test_a_named_theta_counts():
    assert seen(NEW, {"rope_theta": 7e3})[1] == 7e3
    assert seen(OLD, {"rope_scaling": {**YARN, "rope_theta": 7e3}})[1] == 7e3


def test_a_function_is_an_override_too():
    key = "rope_parameters" if features.config_has_rope_parameters() else "rope_scaling"

    def add_yarn(config):
        setattr(config, key, dict(YARN))
        return config

    assert seen(OLD, add_yarn) == ("yarn", 5e6, 4096)


def test_the_users_overrides_are_left_as_they_were():
    overrides = {"rope_scaling": dict(YARN), "vocab_size": 32}
    parsed = configs.parse(OLD, hf_overrides=overrides)
    assert (parsed.hf_overrides, parsed.hf_config.vocab_size) == (overrides, 32)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"rope_scaling": {"factor": 4.0}}, "no rope_type"),
        ({"rope_parameters": {"rope-type": "yarn", "factor": 4.0}}, "no rope_type"),
        ({"rope_scaling": "yarn"}, "not a JSON object"),
        ({"rope_theta": "1e6"}, "not a number"),
        ({"rope_parameters": {"global": YARN}}, "no such layer type"),
    ],
)
def test_one_that_cannot_be_honoured_is_refused(overrides, cause):
    with pytest.raises(ValueError, match=f"rope-shim: the rope override .*{cause}"):
        seen(OLD, overrides)


def test_where_the_spellings_disagree_the_inner_counts():
    assert seen({**NEW, "rope_theta": 123.0})[1] == 5e6


@pytest.mark.parametrize(("beside", "due"), [(7e6, 7e6), (10000.0, 5e6)], ids=["chosen", "default"])
def test_a_theta_that_transformers_4_was_given_beats_the_one_that_it_carried_along(beside, due):
    if features.transformers_has_rope_parameters():
        pytest.skip("transformers 5 and stock vLLM agree on the inner one")
    document = {**NEW, "rope_theta": beside, "transformers_version": "4.57.6"}
    assert seen(document)[1] == due
    assert (
        read_ropes(Model(Path("config.json"), document, ServeLine()).text)["all layers"][
            "rope_theta"
        ]
        == due
    )


def test_yarn_takes_no_length_away_and_overrules_none():
    if not features.length_ignores_yarn_factor():
        pytest.skip("this release works the length out from YaRN")

    def capped(config):
        config.rope_parameters, config.max_position_embeddings = dict(YARN), 2048
        return config

    assert seen(OLD, capped)[2] == 2048
    assert seen({**OLD, "max_position_embeddings": 9000}, {"rope_scaling": YARN})[2] == 9000


def test_vllm_sees_the_overrides_once_it_has_read_the_config():
    """Nomic's models choose their length by whether there are any."""
    from vllm.config import ModelConfig

    overrides, found, stock = {"rope_scaling": YARN}, [], ModelConfig._get_encoder_config
    with replaced(
        ModelConfig, "_get_encoder_config", lambda own: found.append(own.hf_overrides) or stock(own)
    ):
        seen(OLD, overrides)
    assert found[0] == overrides


@requires("config.rope-scaling-flag")
@pytest.mark.parametrize("own_first", [True, False])
@pytest.mark.parametrize("flags", [[], ["--rope-scaling", "mine"]])
def test_a_launcher_keeps_its_own_flag(own_first, flags, tmp_path):
    from vllm.engine.arg_utils import EngineArgs

    parser = argparse.ArgumentParser()
    steps = [lambda: parser.add_argument("--rope-scaling"), lambda: EngineArgs.add_cli_args(parser)]
    for step in steps if own_first else steps[::-1]:
        step()
    args = parser.parse_args(["--model", str(tmp_path), *flags])
    assert args.rope_scaling == ("mine" if flags else None)
    assert not EngineArgs.from_cli_args(args).hf_overrides


@pytest.mark.parametrize("more", [{}, {"rope_scaling": YARN}], ids=["plain", "yarn"])
def test_a_config_that_is_read_rightly_stays_the_same(more):
    def parsed():
        fields = configs.parse({**OLD, **more}).hf_config.to_dict()
        return json.dumps({**fields, "_name_or_path": ""}, default=str)

    with switched_off("all"):
        stock = parsed()
    assert parsed() == stock


def acts_in_a_worker(document, **options):
    sent = pickle.dumps(configs.parse(document, **options))
    ENGINE.acts.start_model()
    ENGINE.acts.receive(pickle.loads(sent))
    return Report.of_this_process(ENGINE)


def test_a_worker_learns_that_the_config_was_mended_and_the_config_bears_no_trace():
    both = {**NEW, "rope_scaling": {"type": "linear", "factor": 2.0}}
    report = acts_in_a_worker(both)
    assert report.changed_keys == ("config.spelling v3",)
    assert "theta from 10,000 to 5,000,000" in sentence(report, ENGINE)
    assert "rope_shim" not in configs.parse(both).hf_config.to_json_string(use_diff=False)


def test_a_config_that_was_saved_beside_0_2_opens_and_its_old_record_counts_for_nothing():
    saved = {**OLD, "_rope_shim_acts": {"config.spelling": True}}
    assert seen(saved) == ("default", 5e6, 1024)
    assert acts_in_a_worker(saved) == Report()


def test_an_override_that_stock_takes_rightly_leaves_the_keys_as_stocks():
    key = "rope_parameters" if features.config_has_rope_parameters() else "rope_scaling"
    document = {**configs.QWEN3, "rope_parameters": NEW["rope_parameters"]}
    overrides = {key: {**YARN, "rope_theta": 5e6}, "rope_theta": 5e6}
    assert acts_in_a_worker(document, hf_overrides=overrides).salt == ""


def test_two_overrides_that_stock_ignores_alike_get_a_salt_each():
    given = ({"rope_parameters": {**YARN, "factor": each}} for each in (2.0, 4.0))
    assert len({"", *(acts_in_a_worker(OLD, hf_overrides=each).salt for each in given)}) == 3


def test_transformers_itself_is_left_alone():
    import transformers

    document = {**NEW, "rope_scaling": {"type": "linear", "factor": 2.0}}
    with switched_off("all"):
        stock = transformers.LlamaConfig.from_dict(json.loads(json.dumps(document))).to_dict()
    assert transformers.LlamaConfig.from_dict(document).to_dict() == stock


def test_an_override_reaches_a_vision_models_language_model_and_keeps_its_sections():
    if not models.has_model("qwen3_vl"):
        pytest.skip("this release has no Qwen3-VL")
    sections = {"rope_type": "default", "mrope_section": [8, 12, 12], "mrope_interleaved": True}
    text = {key: value for key, value in OLD.items() if key not in ("architectures", "model_type")}
    document = {"architectures": ["Qwen3VLForConditionalGeneration"], "model_type": "qwen3_vl"}
    document.update(text_config={**text, "rope_scaling": sections}, vision_config={"depth": 1})
    for overrides in ({"rope_scaling": YARN}, {"text_config": {"rope_parameters": YARN}}):
        found = configs.settings(configs.parse(document, hf_overrides=overrides))
        assert {**sections, **YARN, "rope_theta": 5e6}.items() <= found.items()


def test_under_text_config_an_override_is_merged_into_the_files_settings():
    own = {**YARN, TRAINED: 256, "beta_fast": 16.0}
    text = {**configs.QWEN3, "rope_theta": 5e6, "rope_scaling": own}
    document = {"architectures": ["LlavaForConditionalGeneration"], "model_type": "llava"}
    document["text_config"] = text
    overrides = {"text_config": {"rope_parameters": {"rope_type": "yarn", "factor": 8.0}}}
    due = {**own, "factor": 8.0}.items()
    assert due <= configs.settings(configs.parse(document, hf_overrides=overrides)).items()
    assert due <= with_overrides(document, overrides)["rope_scaling"].items()  # as `check` reads it


@requires("config.rope-scaling-flag")
def test_a_launcher_may_pass_a_group_or_leave_the_flag_to_a_second_parser():
    from vllm.engine.arg_utils import EngineArgs

    parser = argparse.ArgumentParser()
    EngineArgs.add_cli_args(parser)
    assert parser.parse_known_args(["--rope-scaling", "linear"])[1] == ["--rope-scaling", "linear"]
    EngineArgs.add_cli_args((parser := argparse.ArgumentParser()).add_argument_group("vLLM"))
    assert parser.parse_args(["--model", "mine"]).model == "mine"


def test_new_scaling_leaves_the_theta_of_deepseek_v4s_window_layers():
    ropes = {"main": {"rope_theta": 1e4}, "compress": {**YARN, "rope_theta": 16e4}}
    section = SimpleNamespace(rope_theta=1e4, rope_parameters=ropes, model_type="deepseek_v4")
    for overrides, theta in (
        ({"rope_scaling": {**YARN, "factor": 8}}, 1e4),
        ({"rope_theta": 7}, 7),
    ):
        _parsed.write(section, new := _settings.overridden(ropes, overrides))
        assert (section.rope_theta, new["compress"]["rope_theta"]) == (theta, 16e4)


def test_a_function_may_set_both_of_gemmas_thetas():
    if features.transformers_has_rope_parameters():
        pytest.skip("transformers 5 keeps them by layer type")

    def raised(config):
        config.rope_theta, config.rope_local_base_freq = 2e6, 5e4
        return config

    document = {**OLD, "architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text"}
    parsed = configs.parse(document, hf_overrides=raised, dtype="bfloat16").hf_config
    assert (parsed.rope_theta, parsed.rope_local_base_freq) == (2e6, 5e4)


def test_a_new_theta_from_transformers_4_leaves_gemmas_local_one():
    if features.transformers_has_rope_parameters():
        pytest.skip("transformers 5 and stock vLLM agree on the inner ones")
    thetas = {"full_attention": 3e4, "sliding_attention": 2e4}
    carried = {layer: {"rope_type": "default", "rope_theta": n} for layer, n in thetas.items()}
    document = {**OLD, "architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text"}
    document.update(rope_parameters=carried, rope_local_base_freq=2e4, transformers_version="4.57")
    parsed = configs.parse(document, dtype="bfloat16").hf_config
    assert (parsed.rope_theta, parsed.rope_local_base_freq) == (5e6, 2e4)


def test_a_function_removes_scaling_from_the_top_level_as_a_dict_does():
    def unscaled(config):
        config.rope_scaling = None
        return config

    document = {"architectures": ["LlavaForConditionalGeneration"], "model_type": "llava"}
    document["text_config"] = {**configs.QWEN3, "rope_theta": 5e6, "rope_scaling": YARN}
    assert seen(document, unscaled)[:2] == ("default", 5e6)


def test_a_length_reaches_a_class_that_keeps_it_under_another_name():
    document = {"architectures": ["GPTJForCausalLM"], "model_type": "gptj", "n_positions": 2048}
    overrides = {"rope_scaling": None, "max_position_embeddings": 4096}
    assert configs.parse(document, hf_overrides=overrides).max_model_len == 4096
