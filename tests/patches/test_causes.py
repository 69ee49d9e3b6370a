"""A cause is named where it is the only fault, and never beside another."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.checking.table.one_rope import sample_positions, why
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import TRAINED, Spec

BANDS = {"low_freq_factor": 1, "high_freq_factor": 4}
SCALINGS = [
    {},
    {"rope_type": "linear", "factor": 4},
    {"rope_type": "yarn", "factor": 4, TRAINED: 1024},
    {"rope_type": "llama3", "factor": 8, TRAINED: 1024, **BANDS},
]
SLIPS = {
    "theta": lambda spec: spec.but(rope_theta=1e4),
    "pairing": lambda spec: replace(spec, neox=not spec.neox),
    "width": lambda spec: spec.but(partial_rotary_factor=spec.width / spec.head_size / 2),
    "scaling": lambda spec: spec.but(rope_type="default"),
    "scale": lambda spec: spec,
}


def cause_of(due, spec, gain=1.0, move=lambda positions: positions):
    def rope(positions, query, key):
        heads = query.view(len(query), -1, spec.head_size)
        return gain * scaling.rotate(spec, heads, move(positions), spec.max_position), key

    return why(rope, due, sample_positions(due, due.max_position, 40))


@given(
    st.sampled_from(SCALINGS),
    st.sampled_from([4096, 131072]),
    st.sampled_from([0.5, 1]),
    st.booleans(),
    st.sets(st.sampled_from(sorted(SLIPS)), min_size=1, max_size=2),
)
def test_any_one_slip_is_named_and_any_two_are_not(settings, length, share, neox, slips):
    slips = slips if settings else slips - {"scaling"} or {"theta"}
    settings = {**settings, "rope_theta": 5e5, "partial_rotary_factor": share}
    due = spec = Spec(128, length, settings, neox)
    for slip in slips:
        spec = SLIPS[slip](spec)
    cause, _ = cause_of(due, spec, gain=1.2 if "scale" in slips else 1)
    assert cause == ("unknown" if len(slips) > 1 else min(slips))


@pytest.mark.parametrize(
    ("slip", "words"), [({"factor": 2}, "factor of 2,"), ({TRAINED: 4096}, "scaled wrongly")]
)
def test_a_wrong_setting_of_yarn_is_not_called_theta(slip, words):
    due = Spec(128, 16384, SCALINGS[2])
    cause, detail = cause_of(due, due.but(**slip))
    assert cause == "scaling"
    assert words in detail


@pytest.mark.parametrize(
    "move", [lambda at: at.bfloat16().long(), lambda at: at.clamp(max=2000), torch.neg]
)
def test_wrong_positions_have_no_cause_among_the_settings(move):
    due = Spec(64, 8192)
    assert cause_of(due, due, move=move)[0] == "unknown"


def test_nor_have_sections_that_are_mixed_up():
    due = Spec(64, 8192, {"mrope_section": [8, 12, 12]})
    assert cause_of(due, due.but(mrope_interleaved=True))[0] == "unknown"
    assert cause_of(due, due.but(rope_theta=1e6))[0] == "theta"
