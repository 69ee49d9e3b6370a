"""Lets an official vLLM wheel, which has no CPU kernels, run its whole engine on a CPU.

The kernels in torch_kernels.py are ours, and not vLLM's. The scheduler, runner, block tables,
models and ropes are the release's own. Put this folder on PYTHONPATH, and turn custom ops off.
"""

import os

import wrapt

os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")


@wrapt.when_imported("vllm.platforms")
def choose_cpu(platforms):
    platforms.builtin_platform_plugins["cpu"] = lambda: "vllm.platforms.cpu.CpuPlatform"


@wrapt.when_imported("vllm.triton_utils.importing")
def interpret_triton(importing):
    """The newest runner is written in Triton. Older ones do better without it."""
    importing.HAS_TRITON = os.environ.get("TRITON_INTERPRET") == "1"


@wrapt.when_imported("vllm.v1.worker.cpu_worker")
def skip_tuning(worker):
    import torch

    os.environ["LD_PRELOAD"] = "/libtcmalloc:/libiomp"  # 0.18 only looks for the names
    for space in (torch.ops._C, torch.ops._C_utils):
        space.init_cpu_threads_env = space.init_cpu_memory_env = lambda *_: ""


@wrapt.when_imported("vllm.v1.attention.backends.cpu_attn")
def skip_instruction_sets(attention):
    attention._get_attn_isa = lambda *_, **__: "vec"


@wrapt.when_imported("vllm._cpu_ops")
@wrapt.when_imported("vllm._custom_ops")
def supply(ops):
    import torch_kernels

    torch_kernels.supply(ops)
