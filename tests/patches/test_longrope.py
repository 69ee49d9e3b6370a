"""Phi-3's two tables, on the releases that choose between them at every step."""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.harness import models, world
from rope_shim.harness.switches import switched_off
from rope_shim.probing import reference
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.fixtures.ropes import batch_error
from rope_shim.probing.reference import scaling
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
    query = world.noise(len(positions), 2, SPEC.head_size)
    patched = models.turn(ropes.build(SPEC), torch.tensor(positions), query)
    with switched_off("all"):
        stock = models.turn(ropes.build(SPEC), torch.tensor(positions), query)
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
    assert not rope._request_marks.any()


class Runner:
    """As little of a V1 runner as shows each prompt's length. The real one is in tests/engine."""

    def __init__(self, vllm_config, metadata_has_starts):
        self.config, self.has_starts = vllm_config, metadata_has_starts

    def step(self, rope, chunks, lengths):
        from vllm.forward_context import set_forward_context

        self.input_batch = SimpleNamespace(num_prompt_tokens=lengths, num_reqs=len(lengths))
        self.query_start_loc_cpu = torch.tensor([0, *map(len, chunks)]).cumsum(0)
        known = {"query_start_loc": self.query_start_loc_cpu} if self.has_starts else {}
        positions = torch.tensor([each for chunk in chunks for each in chunk])
        query = world.noise(len(positions), 2, SPEC.head_size)
        with set_forward_context(SimpleNamespace(**known), self.config):
            got = models.turn(rope, positions, query)
        parts = zip(query.split([*map(len, chunks)]), chunks, lengths)
        want = [scaling.rotate(SPEC, part, torch.tensor(at), length) for part, at, length in parts]
        return reference.relative_error(got, torch.cat(want))


@given(
    st.lists(st.tuples(st.integers(1, 3 * EDGE), st.floats(0, 1)), min_size=1, max_size=4),
    st.booleans(),
)
def test_any_chunk_gets_the_table_for_its_whole_prompt(vllm_config, prompts, metadata_has_starts):
    lengths = [length for length, _ in prompts]
    chunks = [
        range(at := int(done * (length - 1)), min(at + 9, length)) for length, done in prompts
    ]
    assert Runner(vllm_config, metadata_has_starts).step(ropes.build(SPEC), chunks, lengths) < 1e-4


@pytest.mark.parametrize("chunked", [True, False])
def test_v0_refuses_a_long_prompt_that_it_would_split_and_ends_a_short_one_in_time(chunked):
    module = pytest.importorskip("vllm.engine.llm_engine")
    if not hasattr(module.LLMEngine, "_add_processed_request"):
        pytest.skip("this release has no V0 engine")
    from vllm import SamplingParams

    engine = mock.MagicMock(scheduler=[mock.MagicMock()], seq_counter=itertools.count())
    engine.model_config = engine.vllm_config.model_config = SimpleNamespace(
        hf_text_config=layers.config(SPEC), max_model_len=SPEC.max_position
    )
    engine.vllm_config.scheduler_config.chunked_prefill_enabled = chunked
    engine.vllm_config.cache_config.enable_prefix_caching = False
    engine.cache_config.block_size, params = 16, SamplingParams(max_tokens=50)

    def add(length):
        inputs = {"type": "token", "prompt_token_ids": [1] * length}
        module.LLMEngine._add_processed_request(engine, "0", inputs, params, 0, None, None)
        return engine._create_sequence_group_with_sampling.call_args[0][2].max_tokens

    assert (add(EDGE - 9), add(3), params.max_tokens) == (10, 50, 50)
    with pytest.raises(ValueError, match="chunked prefill") if chunked else nullcontext():
        assert add(EDGE + 1) == 50


def test_a_server_that_cannot_reach_the_long_table_runs_vllms_code():
    with ropes.serving(EDGE):
        assert not hasattr(ropes.build(SPEC), "_request_marks")
