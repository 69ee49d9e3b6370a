"""Settings that must reach a table, and rows that must stay as they are."""

import pytest
import torch

from rope_shim.compat.features import rotary_module
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import accepts
from rope_shim.patches.mrope import ernie_dispatch
from rope_shim.patches.rope import deepseek_device
from rope_shim.probing.fixtures import constructors, ropes, testbed
from rope_shim.probing.reference.scaling import Spec
from rope_shim.probing.switches import switched_off
from tests.patches.conftest import requires

DYNAMIC = Spec(32, 128, {"rope_type": "dynamic", "factor": 2.5})


@requires("rope.yarn-gpt-oss")
@pytest.mark.parametrize(
    "more", [{"truncate": False}, {"attention_factor": 0.9}, {"mscale": 1, "mscale_all_dim": 1}]
)
def test_gpt_oss_gets_the_table_that_its_config_describes(more):
    with private_cache():
        rope = constructors.gpt_oss_rope(**more)
    assert ropes.measure(rope, ropes.YARN.but(**more)).outcome == "right"


@requires("rope.dynamic-table")
@pytest.mark.parametrize("spec", [DYNAMIC, DYNAMIC.but(max_trained_positions=64)])
def test_dynamic_ntk_adds_rows_with_the_same_base_and_changes_none(spec):
    rope = ropes.build(spec)
    with switched_off("rope.dynamic-table"):
        stock = ropes.build(spec).cos_sin_cache
    assert (len(stock), len(rope.cos_sin_cache)) == (128, 320)
    assert rope.cos_sin_cache[:128].equal(stock)
    assert ropes.error(rope, spec, torch.arange(120, 320), 128) < 1e-4


@requires("rope.dynamic-table")
@pytest.mark.parametrize("trained", [129, 200, 4096])
def test_dynamic_ntk_below_the_trained_length_is_unscaled(trained):
    rope = ropes.build(DYNAMIC.but(max_trained_positions=trained))
    assert ropes.measure(rope, Spec(32, 128)).outcome == "right"


@pytest.mark.parametrize(
    "spec",
    [
        ropes.YARN.but(truncate=True, mscale_all_dim=1),
        ropes.YARN.but(attn_factor=0.9),
        ropes.DEEPSEEK,
        Spec(32, 128, {"rope_type": "dynamic", "factor": 1.0}),
    ],
)
def test_settings_that_were_right_give_the_same_table(spec):
    patched = ropes.build(spec).cos_sin_cache
    with switched_off("all"), deepseek_device.OnDefaultDevice():
        assert ropes.build(spec).cos_sin_cache.equal(patched)


def test_the_callers_settings_are_not_changed_and_layers_still_share():
    settings = {**ropes.YARN.settings, "attention_factor": 0.9, "rope_theta": 1e4}
    given, build = dict(settings), rotary_module().get_rope
    key = "rope_parameters" if accepts(build, "rope_parameters") else "rope_scaling"
    offered = {"rotary_dim": 64, "base": 1e4, "max_position": 2048, key: given}
    arguments = {name: each for name, each in offered.items() if accepts(build, name)}
    with private_cache():
        assert build(64, **arguments) is build(64, **arguments)
    assert given == settings


@requires("mrope.ernie-dispatch")
@pytest.mark.parametrize("method", ["forward_cpu", "forward_hip", "forward_xpu"])
def test_ernie_gives_its_own_result_from_each_device_method(method):
    build = getattr(pytest.importorskip(ernie_dispatch.MODULE), ernie_dispatch.CLASS)
    rope = build(32, 32, 64, 10000, False, torch.float32, mrope_section=[6, 6, 4])
    positions, query = testbed.spread_positions(64, 3, 8), testbed.noise(8, 64)
    got, _ = getattr(rope, method)(positions, query.clone(), query.clone())
    assert got.equal(rope.forward_native(positions, query.clone(), query.clone())[0])
