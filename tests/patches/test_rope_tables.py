"""Settings that must reach a table, and rows that must stay as they are."""

import dataclasses
import inspect
import json
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rope_shim.compat import features
from rope_shim.compat.features import rotary_module
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import accepts
from rope_shim.core.errors import ShimError
from rope_shim.harness import configs, world
from rope_shim.harness.models import get_rope
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched, switched_off
from rope_shim.patches.mrope import ernie_dispatch
from rope_shim.patches.rope import deepseek_device
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference.scaling import Spec
from tests.patches.conftest import requires

DYNAMIC = Spec(32, 128, {"rope_type": "dynamic", "factor": 2.5})


@requires("rope.yarn-gpt-oss")
@pytest.mark.parametrize(
    "more", [{"truncate": False}, {"attention_factor": 0.9}, {"mscale": 1, "mscale_all_dim": 1}]
)
def test_gpt_oss_gets_the_table_that_its_config_describes(more):
    with private_cache():
        rope = layers.gpt_oss_rope(**more)
    assert ropes.measure(rope, ropes.YARN.but(**more)).outcome == "right"


@requires("rope.dynamic-table")
@pytest.mark.parametrize(("asked", "served"), [(None, 128), (200, 128), (100, 100)])
def test_dynamic_ntk_admits_no_more_than_its_table_holds(asked, served, capfd):
    document = {**configs.QWEN3, "max_position_embeddings": 128, "rope_scaling": DYNAMIC.settings}
    assert configs.parse(document, max_model_len=asked).max_model_len == served
    said = capfd.readouterr().err
    assert ("lowered max_model_len" in said) == (asked == 200)
    if asked == 200:  # the way out that it gives must be one
        overrides = json.loads(re.search("--hf-overrides '(.*)'", said)[1])
        parsed = configs.parse(document, hf_overrides=overrides)
        rope = ropes.build(Spec(32, parsed.max_model_len, configs.settings(parsed)))
        assert ropes.error(rope, DYNAMIC, torch.arange(190, 200), 200) < 1e-4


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
    wanted = {**ropes.YARN.settings, "attention_factor": 0.9, "rope_theta": 1e4}
    passed, build = dict(wanted), rotary_module().get_rope
    key = "rope_parameters" if accepts(build, "rope_parameters") else "rope_scaling"
    offered = {"rotary_dim": 64, "base": 1e4, "max_position": 2048, key: passed}
    arguments = {name: each for name, each in offered.items() if accepts(build, name)}
    with private_cache():
        assert build(64, **arguments) is build(64, **arguments)
    assert passed == wanted


@requires("mrope.ernie-dispatch")
@pytest.mark.parametrize("method", ["forward_cpu", "forward_hip", "forward_xpu"])
def test_ernie_gives_its_own_result_from_each_device_method(method):
    build = getattr(pytest.importorskip(f"{features.ROTARY}.ernie45_vl_rope"), ernie_dispatch.CLASS)
    rope = build(32, 32, 64, 10000, False, torch.float32, mrope_section=[6, 6, 4])
    positions, query = world.spread_positions(64, 3, 8), world.noise(8, 64)
    got, _ = getattr(rope, method)(positions, query.clone(), query.clone())
    assert got.equal(rope.forward_native(positions, query.clone(), query.clone())[0])


@requires("rope.short-table")
@given(st.lists(st.integers(1, 9000), min_size=1, max_size=3))
def test_rows_are_added_only_as_far_as_each_server_reaches(lengths):
    spec = Spec(32, 128, {"rope_type": "ntk", "factor": 64.0})
    with private_cache():  # which these engines share
        for served in lengths:
            with ropes.serving(served):
                rope = get_rope(32, 128, dict(spec.settings), neox=True, dtype=torch.float32)
            assert len(rope.cos_sin_cache) == min(max(served, 128), 64 * 128)


ODD = st.sampled_from([None, 0, -1, 1, 0.5, 2.0, "auto", "", True, False, [1]])
READ = ["attention_factor", "attn_factor", "mscale", "mscale_all_dim", "truncate", "factor"]


@given(
    st.sampled_from([ropes.YARN, ropes.DEEPSEEK, ropes.LONGROPE, Spec(32, 128), DYNAMIC]),
    st.dictionaries(st.sampled_from(READ), ODD, max_size=2),
    st.booleans(),
)
@settings(max_examples=120)
def test_whatever_settings_stock_builds_the_shim_builds(spec, odd, with_length):
    spec = dataclasses.replace(
        spec.but(**odd), max_position=spec.max_position if with_length else None
    )
    try:
        with ropes.serving(64):
            unwrapped = replaced(
                rotary_module(), "get_rope", inspect.unwrap(rotary_module().get_rope)
            )
            with unwrapped:
                stock = ropes.build(spec)
    except Exception:
        return
    with ropes.serving(64):
        patched = ropes.build(spec)
    assert [each.shape for each in patched.buffers()] == [each.shape for each in stock.buffers()]


@requires("rope.longrope-gain")
def test_a_setting_that_a_patch_cannot_read_warns_and_stops_only_a_strict_server(capsys):
    spec = ropes.LONGROPE.but(attention_factor="high")
    with ropes.serving(64):
        ropes.build(spec)
        assert "rope.longrope-gain cannot read a rope's settings" in capsys.readouterr().err
        with switched(ROPE_SHIM_STRICT="1"), pytest.raises(ShimError, match="STRICT"):
            ropes.build(spec.but(attention_factor="low"))


@pytest.mark.parametrize(
    "spec",
    [
        ropes.YARN.but(truncate=False),
        ropes.YARN.but(attention_factor=0.9),
        ropes.YARN.but(mrope_section=[8, 12, 12]),
        pytest.param(
            Spec(32, 128, {"rope_type": "ntk", "factor": 4.0}), marks=requires("rope.short-table")
        ),
        pytest.param(
            Spec(
                32, 128, {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0}
            ),
            marks=requires("rope.proportional-factor"),
        ),
    ],
    ids=["truncate", "gain", "mrope", "longer", "proportional"],
)
def test_a_table_that_is_refilled_after_a_sleep_is_the_same(spec):
    rope = ropes.build(spec)
    assert torch.allclose(rope._compute_cos_sin_cache(), rope.cos_sin_cache)
