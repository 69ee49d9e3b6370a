"""Starts the engine on a miniature, under the user's flags and with little of the device."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from typing import Any

from rope_shim.checking.logprobs.plan import Plan
from rope_shim.checking.read import engine_config, spellings
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.harness import configs

_KEPT = ("tensor_parallel_size", "decode_context_parallel_size", "disable_custom_all_reduce")
# These are about the real weights, tokenizer or sampling, or they reach outside the process.
_DROPPED = re.compile(
    r"quantization\w*|\w*logprobs\w*|logits_processor\w*|\w*generation_config|reasoning_\w+|"
    r"structured_outputs_config|guided_\w+|mm_processor_kwargs|media_io_kwargs|otlp_\w+|"
    r"collect_detailed_traces|profiler_config|num_gpu_blocks_override|kv_cache_memory_bytes|"
    r"weight_transfer_config|download_dir|default_mm_loras|video_pruning_rate"
)
# At most. The device may be serving already.
_LIMITS = {"gpu_memory_utilization": 0.2, "max_num_seqs": 8, "max_num_batched_tokens": 1024}


def start(plan: Plan, line: ServeLine) -> Any:
    from vllm import LLM

    options = _options(plan, line)
    with configs.in_this_process():
        try:
            return LLM(**options)
        except ValueError as error:
            if "max_num_batched_tokens" not in str(error):
                raise
        # It takes a prompt only whole, or in larger chunks.
        whole = max(options["max_model_len"], 2048)
        return LLM(**{**options, "max_num_batched_tokens": whole})


def _options(plan: Plan, line: ServeLine) -> dict[str, Any]:
    from vllm.engine.arg_utils import EngineArgs

    options = {
        key: each
        for key, each in engine_config.options_of(line).items()
        if not (_DROPPED.fullmatch(key) or key in line.speculation)
    }
    options.update({key: each for key, each in line.options.items() if key in _KEPT})
    options.update({key: min(options.get(key) or most, most) for key, most in _LIMITS.items()})
    if options.get("tensor_parallel_size", 1) > 1:
        options["distributed_executor_backend"] = "mp"  # never the user's Ray cluster
    for folder in ("cache_dir", "debug_dump_path"):
        if getattr(compilation := options.get("compilation_config"), folder, None):
            setattr(compilation, folder, getattr(type(compilation), folder))
    room = _cache_bytes(plan)
    os.environ["VLLM_CPU_KVCACHE_SPACE"] = str(math.ceil(room / 2**30))
    if "kv_cache_memory_bytes" in {each.name for each in dataclasses.fields(EngineArgs)}:
        options["kv_cache_memory_bytes"] = room
    options.update(model=plan.folder, skip_tokenizer_init=True, seed=0, swap_space=0)
    if not hasattr(EngineArgs, "swap_space"):
        del options["swap_space"]
    return {**options, **plan.options}


def _cache_bytes(plan: Plan) -> int:
    """Ample for two long prompts: keys and values of up to four heads of 256, in float32."""
    layers = spellings.text_config(plan.meant).get("num_hidden_layers", 8)
    return int(2**28 + 2 * plan.options["max_model_len"] * layers * 2 * 4 * 256 * 4)
