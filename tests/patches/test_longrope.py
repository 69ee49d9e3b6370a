"""Phi-3's two tables, on the releases that choose between them at every step."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.patches.rope import longrope_batch_leak
from rope_shim.probing.fixtures import ropes, testbed
from rope_shim.probing.fixtures.ropes import batch_error
from rope_shim.probing.switches import switched_off
from tests.patches.conftest import requires

pytestmark = requires("rope.longrope-batch-leak")
SPEC = ropes.LONGROPE
EDGE = SPEC.trained
NEAR_THE_EDGE = st.builds(
    lambda first, count: range(first, first + count),
    st.integers(EDGE - 4, EDGE + 2),
    st.integers(1, 4),
)


@given(st.lists(NEAR_THE_EDGE, min_size=1, max_size=5))
def test_each_request_gets_the_table_that_it_would_get_alone(vllm_config, requests):
    assert batch_error(ropes.build(SPEC), vllm_config, requests) < 1e-4


@pytest.mark.parametrize("positions", [range(EDGE), range(EDGE + 9), range(EDGE + 5, EDGE + 6)])
def test_a_request_alone_keeps_its_output_bit_for_bit(positions):
    query = testbed.noise(len(positions), 2, SPEC.head_size)
    patched = ropes.turn(ropes.build(SPEC), torch.tensor(positions), query)
    with switched_off("all"):
        stock = ropes.turn(ropes.build(SPEC), torch.tensor(positions), query)
    assert patched.equal(stock)


def test_one_compiled_graph_follows_each_batchs_boundaries(vllm_config):
    rope = ropes.build(SPEC)
    compiled = torch.compile(rope, fullgraph=True, dynamic=True, backend="aot_eager")
    together, apart = [range(EDGE - 2, EDGE + 2)], [range(EDGE - 2, EDGE), range(EDGE, EDGE + 2)]
    assert batch_error(compiled, vllm_config, together) < 1e-4
    with torch.compiler.set_stance("fail_on_recompile"):
        for requests in (apart, together, [range(3), range(EDGE + 7)]):
            assert batch_error(compiled, vllm_config, requests) < 1e-4


@pytest.mark.parametrize("padding", [-1, 1, 10**6])
def test_a_runners_padding_does_not_split_a_request(vllm_config, padding):
    from vllm.forward_context import set_forward_context

    rope, positions = ropes.build(SPEC), torch.arange(EDGE + 1)
    layer = SimpleNamespace(query_start_loc=torch.tensor([0, EDGE + 1, padding], dtype=torch.int32))
    with set_forward_context({"layers.0": layer}, vllm_config):
        assert ropes.error(rope, SPEC, positions, EDGE + 1) < 1e-4
    assert not rope._request_starts.any()


def test_mixing_is_warned_of_once_and_only_where_it_can_happen(capsys):
    longrope_batch_leak._warn_of_mixed_tables.cache_clear()
    for length, warnings in ((EDGE, 0), (EDGE + 1, 1), (EDGE + 1, 0)):
        with ropes.serving(length):
            ropes.build(SPEC)
        assert capsys.readouterr().err.count("rope.longrope-fixed-table") == warnings


def test_a_server_that_cannot_reach_the_long_table_runs_vllms_code():
    with ropes.serving(EDGE):
        assert not hasattr(ropes.build(SPEC), "_request_starts")
