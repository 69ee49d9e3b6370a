"""The adapter gives a patch the same view of `get_rope` on every release."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.compat import gains
from rope_shim.compat.features import rotary_module
from rope_shim.compat.get_rope import Phase, on_get_rope, private_cache
from rope_shim.core.swaps import Swaps, Target
from rope_shim.harness import models
from rope_shim.harness.models import get_rope
from rope_shim.harness.switches import switched_off
from rope_shim.probing.fixtures import ropes


@contextlib.contextmanager
def amending(amend):
    swaps = Swaps()
    target = Target(rotary_module(), swaps, "test", 0)
    on_get_rope(target, amend)
    try:
        yield target
    finally:
        swaps.undo("test")


@pytest.fixture(autouse=True, scope="module")
def no_other_patch():
    with switched_off("all"):
        yield


@given(st.sampled_from([0.25, 0.5, 1.0]), st.sampled_from([100.0, 5e5]), st.booleans())
def test_the_spec_is_that_of_the_rope_that_gets_built(share, theta, neox):
    seen = []
    with amending(lambda call: seen.append(call.spec)):
        settings = {"partial_rotary_factor": share, "rope_theta": theta}
        rope = models.make_rope(64, 96, settings, neox=neox)
    (spec,) = seen
    assert (spec.head_size, spec.width, spec.max_position) == (64, rope.rotary_dim, 96)
    assert (spec.theta, spec.neox, spec.width) == (theta, neox, 64 * share)


@pytest.mark.parametrize(
    "spec",
    [
        ropes.YARN,
        ropes.YARN.but(attn_factor=0.5),
        ropes.YARN.but(apply_yarn_scaling=False),
        ropes.DEEPSEEK.but(mscale=0.7),
        ropes.LONGROPE,
    ],
    ids=["yarn", "attn_factor", "unscaled", "deepseek", "longrope"],
)
def test_the_gain_is_known_and_can_be_set(spec):
    def gain_with(amend):
        with amending(amend), ropes.serving(spec.trained):
            return float(next(ropes.build(spec).buffers())[0, 0])

    expected = []
    assert [gain_with(lambda call: expected.append(gains.stock(call.spec)))] == pytest.approx(
        expected
    )
    assert gain_with(lambda call: call.set_gain(1.75)) == pytest.approx(1.75)


@pytest.mark.parametrize("spec", [ropes.YARN, ropes.YARN.but(rope_type="default")])
def test_a_longer_table_keeps_its_rows_and_goes_on_rightly(spec):
    stock = ropes.build(spec).cos_sin_cache
    with amending(lambda call: call.set_rows(lambda stock: 3000, 3000)) as target:
        rope = ropes.build(spec)
    assert target.acts.of("test").what == {"a table lengthened from 2,048 to 3,000 rows"}
    assert not target.acts.of("test").changes_keys
    assert len(rope.cos_sin_cache) == 3000
    assert rope.cos_sin_cache[: len(stock)].equal(stock)
    assert ropes.error(rope, spec, torch.arange(2990, 3000), 3000) < 1e-3


def test_a_rope_that_takes_anothers_place_is_the_one_that_layers_share():
    def replace(rope):
        return None if isinstance(rope, torch.nn.Identity) else torch.nn.Identity()

    with amending(lambda call: call.then(replace)), private_cache():
        first, second = (get_rope(32, 8, {}, neox=True, dtype=torch.float32) for _ in range(2))
    assert isinstance(first, torch.nn.Identity)
    assert first is second


@given(st.permutations(range(len(Phase))))
def test_the_phases_run_in_their_order_whatever_the_manifests(ranks):
    swaps, order = Swaps(), []
    for phase, rank in zip(Phase, ranks):
        target = Target(rotary_module(), swaps, f"test.{rank}", rank)
        on_get_rope(target, lambda call, phase=phase: order.append(phase), phase)
    try:
        models.make_rope(32, 64, {})
    finally:
        for rank in ranks:
            swaps.undo(f"test.{rank}")
    assert order == list(Phase)


@pytest.mark.parametrize(
    ("amend", "what"),
    [
        (lambda call: call.set_theta(1e6), "theta from 10,000 to 1,000,000"),
        (
            lambda call: call.set_scaling(ropes.YARN.settings),
            "YaRN \N{MULTIPLICATION SIGN}8 restored",
        ),
        (lambda call: call.amend(is_neox_style=False), "pairing from halves to neighbours"),
        (lambda call: call.set_theta(10000), None),
        (lambda call: call.tell_apart(7), None),
    ],
)
def test_the_door_works_out_whether_the_keys_changed(amend, what):
    with amending(amend) as target:
        models.make_rope(64, 2048, {})
    act = target.acts.of("test")
    assert (act.what if act and act.changes_keys else None) == (what and {what})
