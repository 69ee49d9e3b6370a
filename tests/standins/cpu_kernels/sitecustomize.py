"""Lets an official vLLM wheel, which has no CPU kernels, run its whole engine on a CPU.

The kernels in torch_kernels.py are ours, and not vLLM's. The scheduler, runner, block tables,
models and ropes are the release's own. Put this folder on PYTHONPATH, and turn custom ops off.
"""

import importlib.util
import os

import wrapt

os.environ["TRITON_INTERPRET"] = "1"


@wrapt.when_imported("vllm.platforms")
def choose_cpu(platforms):
    platforms.builtin_platform_plugins["cpu"] = lambda: "vllm.platforms.cpu.CpuPlatform"


@wrapt.when_imported("vllm.triton_utils.importing")
def interpret_triton(importing):
    """The newest runner is written in Triton. Older ones do better without it."""
    importing.HAS_TRITON = importlib.util.find_spec("vllm._cpu_ops") is not None


@wrapt.when_imported("vllm.v1.worker.cpu_worker")
def skip_tuning(worker):
    import torch

    os.environ["LD_PRELOAD"] = "/libtcmalloc:/libiomp"  # 0.18 only looks for the names
    for space in (torch.ops._C, torch.ops._C_utils):
        space.init_cpu_threads_env = space.init_cpu_memory_env = lambda *_: ""


@wrapt.when_imported("vllm.v1.attention.backends.cpu_attn")
def choose_attention(attention):
    import torch_kernels

    attention._get_attn_isa = lambda *_, **__: "vec"
    if hasattr(attention, "TorchSDPABackendImpl"):
        attention.TorchSDPABackendImpl.forward = torch_kernels.attend_in_0_11
        attention.TorchSDPAMetadataBuilderV1.build = lambda *_, **k: k["common_attn_metadata"]


@wrapt.when_imported("vllm.v1.worker.gpu.sample.logprob")
def score_quickly(logprob):
    import torch_kernels

    logprob._topk_log_softmax_kernel = torch_kernels.pick_logprobs
    logprob._ranks_kernel = torch_kernels.rank


@wrapt.when_imported("vllm._cpu_ops")
@wrapt.when_imported("vllm._custom_ops")
def supply(ops):
    import torch_kernels

    torch_kernels.supply(ops)


@wrapt.when_imported("vllm.model_executor.models.qwen3_vl")
def take_torch_path(model):
    model.HAS_TRITON = False  # the interpreter cannot multiply in bfloat16
