"""The formulas that fixes use, against the reference's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.probing import reference
from rope_shim.probing.reference import scaling as judged
from rope_shim.rotary import scaling
from rope_shim.rotary.sections import column_axes
from rope_shim.rotary.spec import TRAINED, RopeSpec

GAINS = st.none() | st.floats(0, 2)
SHAPES = st.tuples(st.sampled_from([8, 64, 128]), st.integers(64, 10**6), st.floats(1e2, 1e7))


def both(shape, settings):
    width, length, theta = shape
    settings = {**settings, "rope_theta": theta}
    return RopeSpec(width, width, length, theta, True, settings), judged.Spec(
        width, length, settings
    )


@given(
    SHAPES,
    st.fixed_dictionaries(
        {"rope_type": st.sampled_from(["yarn", "longrope"]), TRAINED: st.integers(2, 10**5)},
        optional={
            "factor": st.floats(0.5, 100),
            **dict.fromkeys(["attention_factor", "mscale", "mscale_all_dim"], GAINS),
        },
    ),
)
def test_the_gain(shape, settings):
    ours, theirs = both(shape, settings)
    assert scaling.configured_gain(ours) == pytest.approx(judged.gain(theirs))


@given(SHAPES, st.floats(1, 64), st.integers(64, 10**6))
def test_the_frequencies(shape, factor, trained):
    ours, theirs = both(
        shape, {"rope_type": "yarn", "factor": factor, TRAINED: trained, "truncate": False}
    )
    torch.testing.assert_close(
        scaling.unrounded_yarn_frequencies(ours), judged.frequencies(theirs, 0)
    )


@given(st.lists(st.integers(0, 24), min_size=3, max_size=3), st.booleans())
def test_the_axis_of_each_column(sections, interleaved):
    assert column_axes(sections, interleaved) == reference.frequency_axes(sections, interleaved) * 2
