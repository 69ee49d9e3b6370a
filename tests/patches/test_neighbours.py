"""What lies next to a mended constructor or length, and is right on stock, stays as it is."""

import inspect
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.harness import configs, models, world
from rope_shim.patches.media import position_limit
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference.scaling import Spec
from tests.patches.conftest import requires

DEEPSEEK = {**configs.LLAMA, "max_position_embeddings": 2048}
DEEPSEEK["rope_scaling"] = dict(ropes.DEEPSEEK.settings)


@requires("rope.deepseek-length")
def test_a_length_that_is_asked_for_is_kept():
    assert configs.parse(DEEPSEEK, max_model_len=4096).max_model_len == 4096


@requires("rope.deepseek-length")
def test_a_config_that_states_its_trained_length_still_reaches_the_scaled_one():
    assert configs.parse({**DEEPSEEK, "max_position_embeddings": 256}).max_model_len == 2048


def test_a_length_saved_as_a_float_is_that_length():
    parsed = configs.parse({**configs.LLAMA, "max_position_embeddings": 1024 * 4.0})
    assert repr(parsed.hf_text_config.max_position_embeddings) == "4096"


@requires("model.width-twice")
def test_another_models_narrow_rope_is_left_alone():
    with world.vllm_context():
        spec = Spec(64, 2048, {"partial_rotary_factor": 0.5})
        rope = layers.Attention(layers.config(), spec).rotary_emb
        assert ropes.measure(rope, spec).outcome == "right"


@requires("config.rope-scaling-flag")
@pytest.mark.parametrize("name", ["EngineArgs", "AsyncEngineArgs"])
def test_rope_scaling_as_an_argument_joins_the_other_overrides(name):
    from vllm.engine import arg_utils

    build, given = getattr(arg_utils, name), {"rope_theta": 5.0}
    with world.on_named_device():
        joined = build(model=".", hf_overrides=given, rope_scaling={"factor": 2}).hf_overrides
        assert joined == {"rope_theta": 5.0, "rope_scaling": {"factor": 2}}
        assert build(model=".", hf_overrides=given, rope_scaling=None).hf_overrides == given
    assert given == {"rope_theta": 5.0}
    assert "max_model_len" in build.__init__.__code__.co_varnames
    assert "max_model_len" in inspect.getfullargspec(build).args


@requires("rope.backend-batch-leak")
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(1, 40)), min_size=1, max_size=4))
def test_on_the_back_end_each_request_gets_what_transformers_gives_it_alone(requests):
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding
    from vllm import forward_context

    def build():
        dynamic = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
        sizes = {"hidden_size": 16, "num_attention_heads": 1, "max_position_embeddings": 64}
        return LlamaRotaryEmbedding(LlamaConfig(**sizes, rope_scaling=dynamic))

    served, x = build(), torch.zeros(1)
    models.model_module("transformers.base").Base.init_parameters(mock.Mock(), served)
    served(x, torch.tensor([[999]]))  # an earlier request, which was longer than any of these
    parts = [torch.arange(first, first + count)[None] for first, count in requests]
    starts = torch.tensor([0, *(count for _, count in requests)]).cumsum(0)
    context = mock.Mock(attn_metadata={"layer": mock.Mock(query_start_loc=starts)})
    with mock.patch.object(forward_context, "_forward_context", context):
        got = torch.stack(served(x, torch.cat(parts, 1)))
    assert torch.equal(got, torch.cat([torch.stack(build()(x, each)) for each in parts], 2))


@requires("rope.cpu-kernel")
def test_a_batch_of_flat_queries_reaches_the_kernel_as_it_is():
    from vllm import _custom_ops

    query = torch.zeros(1, 8, 128)
    with mock.patch.object(torch.ops._C, "rotary_embedding", create=True) as kernel:
        _custom_ops.rotary_embedding(torch.arange(8), query, query, 64, torch.zeros(8, 64), True)
    assert kernel.call_args.args[1].shape == query.shape


@requires("media.position-limit")
def test_a_video_with_a_grid_for_each_frame_and_no_times_spans_nothing():
    """As Keye-VL-1.5's has."""
    assert position_limit._seconds({"video_grid_thw": mock.Mock(data=torch.ones(5, 3))}) == 0
