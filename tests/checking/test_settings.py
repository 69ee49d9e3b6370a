"""The fix's reading of configs and overrides agrees with `check`'s, which shares no code."""

from hypothesis import given
from hypothesis import strategies as st

from rope_shim.checking.read import mistral_format, rope_settings, spellings
from rope_shim.checking.scores import shrinking
from rope_shim.patches.config import _settings

THETA = st.sampled_from([1e4, 5e5, 1e6])
SCALING = st.sampled_from(
    [
        {"rope_type": "default"},
        {"type": "linear", "factor": 2.0},
        {"rope_type": "yarn", "factor": 4.0, spellings.TRAINED: 1024},
    ]
)
OWN = st.fixed_dictionaries(
    {"rope_theta": THETA}, optional={"partial_rotary_factor": st.sampled_from([0.25, 0.5])}
)


@st.composite
def documents(draw):
    own, scaling = (
        draw(OWN),
        {**draw(SCALING), **draw(st.sampled_from([{}, {"mrope_section": [2, 3, 3]}]))},
    )
    is_old = draw(st.booleans())
    return {**own, "rope_scaling": scaling} if is_old else {"rope_parameters": {**own, **scaling}}


OVERRIDES = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"rope_theta": THETA}),
    st.dictionaries(
        st.sampled_from(["rope_scaling", "rope_parameters"]),
        SCALING | st.none(),
        min_size=1,
        max_size=1,
    ),
)


@given(documents(), OVERRIDES)
def test_both_readings_agree(document, overrides):
    ropes, clashes = _settings.written(document)
    (fixed,) = _settings.overridden(ropes, overrides).values()
    (checked,) = rope_settings.read_ropes(spellings.with_overrides(document, overrides)).values()
    assert {"rope_type": "default", **fixed} == checked
    assert not clashes


@given(OWN, SCALING)
def test_a_flat_override_scales_only_the_global_layers(own, scaling):
    ropes = {"sliding_attention": dict(own), "full_attention": dict(own)}
    found = _settings.overridden(ropes, {"rope_scaling": scaling})
    assert found["sliding_attention"] == own
    assert own.items() < found["full_attention"].items()


@given(documents(), st.sampled_from([64, 96, 128]), st.integers(1, 64), st.integers(1, 99))
def test_a_miniature_keeps_its_layers_its_head_and_its_rope(rope, head, heads, layers):
    sizes = {"hidden_size": head * heads, "num_attention_heads": heads, "num_hidden_layers": layers}
    text = {**rope, **sizes, "vocab_size": 150000, "n_routed_experts": 256}
    small = shrinking.shrink({"text_config": text}, shrinking.changes_for(text))["text_config"]
    assert rope_settings.read_ropes(small) == rope_settings.read_ropes(text)
    assert rope_settings.read_shape(small, "", {}) == (head, head)
    assert (small["num_hidden_layers"], small["n_routed_experts"]) == (layers, 2)
    assert small["hidden_size"] <= 2 * head


def test_mistrals_format_means_what_transformers_calls_ministral_3():
    yarn = {"factor": 16, spellings.TRAINED: 16384, "beta": 32, "alpha": 1, "apply_scale": False}
    scale = {"beta": 0.1, spellings.TRAINED: 16384}
    document = mistral_format.translate({"rope_theta": 1e6, "yarn": yarn, "llama_4_scaling": scale})
    (settings,) = rope_settings.read_ropes(document).values()
    assert document["model_type"] == "ministral3"
    assert (settings["attention_factor"], settings["llama_4_scaling_beta"]) == (1, 0.1)
    assert (settings["beta_fast"], settings["beta_slow"]) == (32, 1)
