import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.probing import reference


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.integers(1, 8), st.booleans())
def test_attention_depends_only_on_the_distance(start, distance, pairs, neox):
    query, key = torch.randn(2, 1, 16, generator=torch.Generator().manual_seed(0))

    def score(position):
        def turn(vector, where):
            freqs = reference.frequencies(2 * pairs, 1e4)
            return reference.rotate(vector, torch.tensor([where]), freqs, 16, neox=neox)

        return float((turn(query, position + distance) * turn(key, position)).sum())

    assert score(start) == pytest.approx(score(0), abs=1e-7)


@pytest.mark.parametrize(
    ("neox", "turned"), [(True, [-3, -4, 1, 2, 5]), (False, [-2, 1, -4, 3, 5])]
)
def test_a_quarter_turn(neox, turned):
    freqs = torch.full((2,), torch.pi / 2, dtype=torch.float64)
    got = reference.rotate(torch.arange(1.0, 6)[None], torch.tensor([1]), freqs, 5, neox=neox)
    assert got[0].tolist() == pytest.approx(turned)


@given(
    st.sampled_from([32, 64, 128]),
    st.sampled_from([1e4, 1e6, 5e6]),
    st.integers(2, 40),
    st.integers(256, 65536),
)
def test_yarn_agrees_with_transformers(width, theta, factor, trained):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    scaling = {
        "rope_type": "yarn",
        "factor": float(factor),
        "original_max_position_embeddings": trained,
    }
    config = LlamaConfig(
        head_dim=width,
        max_position_embeddings=trained * factor,
        rope_theta=theta,
        rope_scaling=scaling,
    )
    freqs, gain = ROPE_INIT_FUNCTIONS["yarn"](config, device="cpu")
    ours = reference.yarn_frequencies(width, theta, factor, trained)
    torch.testing.assert_close(ours.float(), freqs, rtol=1e-5, atol=0)
    assert reference.yarn_gain(factor) == pytest.approx(gain)


def test_the_section_layouts():
    assert reference.frequency_axes([3, 2, 2]) == [0, 0, 0, 1, 1, 2, 2]
    assert reference.frequency_axes([4, 2, 2], interleaved=True) == [0, 1, 2, 0, 1, 2, 0, 0]


def test_a_nan_or_a_wrong_shape_is_the_worst_error():
    want = torch.ones(2)
    assert reference.relative_error(want * torch.nan, want) == torch.inf
    assert reference.relative_error(want[:1], want) == torch.inf
