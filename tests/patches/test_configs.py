"""What a model's constructor finds, for configs and overrides in each spelling."""

import json
import pickle

import pytest

from rope_shim.bootstrap import ENGINE
from rope_shim.compat import features
from rope_shim.core.errors import Refusal
from rope_shim.probing.fixtures import configs, testbed, world
from rope_shim.probing.switches import switched, switched_off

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


def test_one_that_cannot_be_honoured_is_not_dropped_in_silence():
    with switched(ROPE_SHIM_STRICT="1"), pytest.raises((Refusal, ValueError), match="no rope_type"):
        seen(OLD, {"rope_scaling": {"factor": 4.0}})


def test_where_the_spellings_disagree_the_inner_counts_and_one_warning_says_so(capfd):
    for _ in range(2):
        assert seen({**NEW, "rope_theta": 123.0})[1] == 5e6
    assert capfd.readouterr().err.count("spellings disagree on rope_theta") == 1


@pytest.mark.parametrize("more", [{}, {"rope_scaling": YARN}], ids=["plain", "yarn"])
def test_a_config_that_is_read_rightly_stays_the_same(more):
    def parsed():
        fields = configs.parse({**OLD, **more}).hf_config.to_dict()
        return json.dumps({**fields, "_name_or_path": ""}, default=str)

    with switched_off("all"):
        stock = parsed()
    assert parsed() == stock


def test_a_worker_learns_from_the_config_that_it_was_mended():
    both = {**NEW, "rope_scaling": {"type": "linear", "factor": 2.0}}
    sent = pickle.dumps(configs.parse(both).hf_config)
    ENGINE.acts.start_model()
    ENGINE.acts.take_marks(pickle.loads(sent))
    assert ENGINE.acts.changed_keys("config.spelling")


def test_transformers_itself_is_left_alone():
    import transformers

    document = {**NEW, "rope_scaling": {"type": "linear", "factor": 2.0}}
    with switched_off("all"):
        stock = transformers.LlamaConfig.from_dict(json.loads(json.dumps(document))).to_dict()
    assert transformers.LlamaConfig.from_dict(document).to_dict() == stock


def test_an_override_reaches_a_vision_models_language_model_and_keeps_its_sections():
    if not testbed.has_model("qwen3_vl"):
        pytest.skip("this release has no Qwen3-VL")
    sections = {"rope_type": "default", "mrope_section": [8, 12, 12], "mrope_interleaved": True}
    text = {key: value for key, value in OLD.items() if key not in ("architectures", "model_type")}
    document = {"architectures": ["Qwen3VLForConditionalGeneration"], "model_type": "qwen3_vl"}
    document.update(text_config={**text, "rope_scaling": sections}, vision_config={"depth": 1})
    for overrides in ({"rope_scaling": YARN}, {"text_config": {"rope_parameters": YARN}}):
        found = configs.settings(configs.parse(document, hf_overrides=overrides))
        assert {**sections, **YARN, "rope_theta": 5e6}.items() <= found.items()
