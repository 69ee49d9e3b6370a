"""Dates a build of vLLM by its files, for one whose version says little or nothing."""

from __future__ import annotations

from pathlib import Path

# Newest first: a module that this release has and the next one keeps, and no earlier one has.
_LANDMARKS = {
    "0.36.0": "config/model_share",
    "0.35.0": "config/ec_events",
    "0.34.0": "v1/token_buffer",
    "0.33.0": "config/watchdog_config",
    "0.32.0": "compilation/cudagraph_pool",
    "0.31.0": "config/logging",
    "0.30.0": "config/engram",
    "0.29.0": "v1/kv_cache_layout",
    "0.28.0": "v1/worker/gpu/ec_connector",
    "0.27.0": "config/fault_tolerance",
    "0.26.0": "v1/kv_offload/config",
    "0.25.0": "v1/attention/backends/hpc_attn",
    "0.24.0": "config/diffusion",
    "0.23.0": "v1/worker/cpu/shm",
    "0.22.0": "v1/kv_offload/file_mapper",
    "0.21.0": "v1/kv_offload/base",
    "0.20.0": "config/mamba",
    "0.19.1": "model_executor/layers/mamba/lamport_workspace",
    "0.19.0": "config/reasoning",
    "0.18.0": "v1/worker/gpu/mm/rope",
    "0.17.0": "config/offload",
    "0.16.0": "config/kernel",
    "0.15.0": "v1/worker/mamba_utils",
    "0.14.0": "config/model_arch",
    "0.13.0": "config/profiler",
    "0.12.0": "v1/worker/gpu/states",
    "0.11.1": "config/vllm",
    "0.11.0": "config/model",
    "0.10.2": "config/lora",
    "0.10.1": "config/cache",
    "0.10.0": "v1/core/sched/async_scheduler",
    "0.9.2": "v1/engine/utils",
    "0.9.1": "v1/worker/cpu_worker",
    "0.9.0": "v1/metrics/reader",
    "0.8.5": "v1/engine/exceptions",
    "0.8.3": "v1/core/sched/utils",
    "0.8.0": "v1/core/block_pool",
    "0.7.3": "v1/engine/logprobs",
    "0.7.2": "v1/metrics/stats",
    "0.6.6.post1": "v1/sample/ops/topk_topp_sampler",
}


def release_of(folder: Path) -> str:
    """Empty where the code is older than any of them."""
    present = [each for each, name in _LANDMARKS.items() if (folder / f"{name}.py").is_file()]
    earlier = dict(zip(_LANDMARKS, list(_LANDMARKS)[1:]))
    # One that stands alone may have come with a fix that was carried back.
    in_a_run = (each for each in present if earlier.get(each) in present)
    return next(in_a_run, present[0] if present else "")
