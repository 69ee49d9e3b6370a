"""Builds the drafts that the MTP tests share."""

import importlib
from types import SimpleNamespace

import pytest
import torch

from rope_shim.harness import models, world
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import drafts

FLAGGED = {"is_rot_used": True}


def model_module(name):
    try:
        return models.model_module(name)
    except NotApplicable as reason:
        pytest.skip(str(reason))


def matrix():
    """Asymmetric, and not orthogonal."""
    return world.noise(drafts.WIDTH, drafts.WIDTH, seed=7)


def layer_weights(draft):
    """The least that passes vLLM's check for missing MTP layers."""
    gain = drafts.Norm().weight
    return [(f"model.layers.{index}.enorm.weight", gain) for index in draft.model.layers]


def deepseek_draft(settings):
    module = model_module("deepseek_mtp")
    predictor = drafts.build(module.DeepSeekMultiTokenPredictor, settings)
    return drafts.hollow_deepseek(module.DeepSeekMTP, settings, model=predictor)


def _fused_eh_norm(positions, embeddings, previous, embedding_gain, hidden_gain, epsilon):
    embeddings = embeddings * (positions != 0)[:, None]
    norm = torch.nn.functional.rms_norm
    parts = ((embeddings, embedding_gain), (previous, hidden_gain))
    return torch.cat([norm(part, gain.shape, gain, epsilon) for part, gain in parts], dim=-1)


class _GpuNorm(drafts.Norm):
    variance_epsilon = 1e-6


class _GpuBlock(drafts.Block):
    use_sequence_parallel = False


# What the CUDA and ROCm drafts take from Triton, a process group or the sparse attention back end.
GPU_PARTS = {
    "RMSNorm": _GpuNorm,
    "DeepseekV32DecoderLayer": _GpuBlock,
    "fused_eh_norm": _fused_eh_norm,
    "fused_allreduce_rms_norm": lambda states, residual, norm: norm(states, residual),
    "tensor_model_parallel_all_reduce": lambda states: states,
    "make_input_embedding": drafts.Head,
    "has_full_vocab_on_rank": lambda embedding: False,
    "build_glm52_plan": lambda weight, dtype: None,
    "SparseMLAIndexGroupBuilder": drafts.Head,
    "get_sparse_mla_index_group_max_rows": lambda config: 0,
}


def gpu_draft(vendor, settings):
    """GLM-5's draft on CUDA or ROCm. Run it inside `drafts.tiny_parts(**GPU_PARTS)`."""
    if "DeepseekV32MTPModel" not in model_module("registry").ModelRegistry.get_supported_archs():
        pytest.skip("GLM-5 uses DeepSeek's classes in this release")
    module = importlib.import_module(f"vllm.models.deepseek_v32.{vendor}.mtp")
    settings.scheduler_config = SimpleNamespace(max_num_batched_tokens=8)
    settings.model_config.dtype, settings.model_config.hf_config.index_topk = torch.float32, 2
    predictor = drafts.build(module.DeepseekV32MultiTokenPredictor, settings, **GPU_PARTS)
    return drafts.hollow_deepseek(module.DeepseekV32MTP, settings, model=predictor)


def assert_close(got, want):
    torch.testing.assert_close(got.double(), want, atol=1e-4, rtol=1e-4)


def assert_drafts_with(predictor, rot, step=0):
    positions, embeddings, previous = drafts.inputs()
    logits, _ = drafts.draft_step(predictor, positions, embeddings, previous, step)
    turned = previous @ rot.T
    assert_close(logits, drafts.expected(predictor, positions, embeddings, turned, step=step))


def compile_layers(predictor):
    torch.compiler.reset()
    for layer in predictor.layers.values():
        layer.compile(fullgraph=True, backend="aot_eager")
