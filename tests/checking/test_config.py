import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.checking.read import files, rope_settings, spellings
from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.rope_settings import ALL_LAYERS
from rope_shim.checking.read.spellings import TRAINED

YARN = {"factor": 4, TRAINED: 32768}
WANT = {ALL_LAYERS: {"rope_type": "yarn", "rope_theta": 1e6, **YARN}}
FLAT = {"rope_theta": 1e6, "rope_scaling": {"type": "yarn", **YARN}}


def ropes(document, overrides=None):
    return rope_settings.read_ropes(spellings.with_overrides(document, overrides or {}))


@pytest.mark.parametrize(
    "document",
    [
        FLAT,
        {"rope_theta": 1e6, "rope_scaling": {"rope_type": "yarn", "type": "yarn", **YARN}},
        {"rope_scaling": None, "rope_parameters": WANT[ALL_LAYERS]},
        {"rope_theta": None, "rope_parameters": {**WANT[ALL_LAYERS], "beta_fast": None}},
        {"rotary_emb_base": 1e6, TRAINED: 32768, "rope_scaling": {"type": "yarn", "factor": 4}},
        {"text_config": FLAT, "vision_config": {"rope_theta": 1e4}},
        {"thinker_config": {"text_config": FLAT}},
        {"text_config": None, **FLAT},
    ],
)
def test_every_spelling_reads_the_same(document):
    assert ropes(document) == WANT


@pytest.mark.parametrize(
    "overrides",
    [
        {"rope_scaling": {"type": "yarn", **YARN}},
        {"rope_parameters": {"rope_type": "yarn", **YARN}},
        {"text_config": {"rope_parameters": {"rope_type": "yarn", **YARN}}},
    ],
)
def test_an_override_replaces_the_scaling_and_keeps_the_base(overrides):
    before = {"rope_type": "linear", "factor": 2, "rope_theta": 1e6}
    assert ropes({"text_config": {"rope_parameters": before}}, overrides) == WANT


@pytest.mark.parametrize(
    "document",
    [
        {**FLAT, "rope_local_base_freq": 1e4},
        {
            "rope_parameters": {
                "full_attention": WANT[ALL_LAYERS],
                "sliding_attention": {"rope_theta": 1e4},
                "linear_attention": None,
            }
        },
    ],
)
def test_layer_types_have_their_own_settings(document):
    assert ropes(document) == {
        "full_attention": WANT[ALL_LAYERS],
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }


def test_defaults_fill_in_the_base_but_never_the_scaling():
    defaults = {"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 5e5}}
    found = rope_settings.read_ropes({}, defaults)
    assert found == {ALL_LAYERS: {"rope_type": "default", "rope_theta": 5e5}}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ({"hidden_size": 512, "num_attention_heads": 4, "head_dim": None}, (128, 64)),
        ({"head_dim": 128, "rotary_dim": 32}, (128, 32)),
        ({"head_dim": 192, "qk_rope_head_dim": 64}, (64, 64)),
        ({"head_dim": 256, "global_head_dim": 512}, (512, 256)),
        (
            {
                "head_dim": 256,
                "layer_types": ["sliding_attention", "full_attention"],
                "per_layer_config": {"01": {"head_dim": 512}},
            },
            (512, 256),
        ),
    ],
)
def test_the_shape(text, shape):
    assert rope_settings.read_shape(text, "full_attention", {"partial_rotary_factor": 0.5}) == shape


NAMES = st.sampled_from(
    "rope_scaling rope_parameters text_config type rope_type factor rope_theta short_factor "
    "full_attention head_dim rope_local_base_freq max_position_embeddings".split()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["yarn", "su", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
)


@given(st.dictionaries(NAMES, VALUES), st.dictionaries(NAMES, VALUES, max_size=1))
def test_any_json_is_read_into_known_types_or_refused(document, overrides):
    with contextlib.suppress(BadInput):
        text = spellings.with_overrides(document, overrides)
        rope_settings.read_length(text)
        for layer, settings in rope_settings.read_ropes(text).items():
            assert settings["rope_type"] in rope_settings.REQUIRED
            head, width = rope_settings.read_shape(text, layer, settings)
            assert 0 < width <= head


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_no_obstacle(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(FLAT), encoding=encoding)
    assert files.read_json(files.find_config(Source(str(tmp_path)))) == FLAT
