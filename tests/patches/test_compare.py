"""The comparison behind `rope-shim check` and the sweep must be able to fail."""

from pathlib import Path

import pytest
import torch

from rope_shim.checking.differences import DIFFERENCES
from rope_shim.checking.table.one_rope import compare, sample_positions
from rope_shim.harness.sampled_tables import SampledTables
from rope_shim.probing.fixtures import ropes
from rope_shim.probing.reference.scaling import TRAINED, Spec


def compared(rope, spec):
    return compare(rope, spec, spec.max_position, sample_positions(spec, spec.max_position, 32))


@pytest.mark.parametrize(
    "slip",
    [
        {"rope_theta": 10100},
        {"factor": 8.1},
        {"attention_factor": 1.2},
        {"beta_fast": 16},
        {"truncate": False},
        {"partial_rotary_factor": 0.5},
    ],
)
def test_a_small_slip_in_any_setting_is_found(slip):
    assert compared(ropes.build(ropes.YARN), ropes.YARN).right
    assert not compared(ropes.build(ropes.YARN.but(**slip)), ropes.YARN).right


def test_a_deliberate_difference_excuses_nothing_else():
    spec = Spec(32, 128, {"rope_type": "dynamic", "factor": 2.0})
    assert not compared(ropes.build(spec.but(rope_theta=11000)), spec).right


def test_a_short_table_is_a_failure_with_a_cause():
    found = compared(ropes.build(Spec(32, 64)), Spec(32, 128))
    assert not found.right
    assert "index" in found.failure.lower()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rope_type": "linear", "factor": 2.0},
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "yarn", "factor": 2.0, TRAINED: 20000, "mrope_section": [4, 2, 2]},
        {**ropes.LONGROPE.settings, TRAINED: 20000},
    ],
)
def test_a_thrifty_table_has_the_true_shape_and_the_true_rows(settings):
    spec, positions = Spec(16, 40000, settings), [0, 5, 19999, 20000, 39999]
    with ropes.serving(40000):
        whole = ropes.build(spec)
        with SampledTables(positions):
            thrifty = ropes.build(spec)
    name = "cos_sin_cache" if hasattr(whole, "cos_sin_cache") else "long_short_cos_sin_cache"
    table, want = getattr(thrifty, name), getattr(whole, name)
    assert table.shape == want.shape
    assert len(positions) <= len(table.wanted_rows) <= 2 * len(positions)
    torch.testing.assert_close(table[table.wanted_rows], want[table.wanted_rows])


def test_every_deliberate_difference_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "differences.md").read_text()
    assert [each.id for each in DIFFERENCES if f"`{each.id}`" not in page] == []
