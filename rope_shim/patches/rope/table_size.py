"""Computes only the rows of a table that this server can reach.

A GPU kernel does not check its index, so a table is cut only where the largest position is known.
"""

from __future__ import annotations

import sys
from typing import Any

from rope_shim.compat import serving
from rope_shim.compat.callers import find_caller
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target

WORTH_CUTTING = 128 * 10**6  # bytes saved
# Their MRoPE counts frames and not seconds, so no token's position is beyond its index.
_COUNT_FRAMES = ("qwen2_vl", "qwen3_vl", "qwen3_5", "glm4v", "glm46v", "glm_ocr", "paddleocr_vl")
_KINDS = "default linear llama3 dynamic ntk yarn deepseek_yarn longrope proportional".split()
# They leave a model's tables alone. `host/stored_tables.py` sees to it that tensorizer does too.
_LOAD_FORMATS = (
    "auto hf pt safetensors fastsafetensors instanttensor npcache mistral dummy gguf bitsandbytes "
    "sharded_state runai_streamer runai_streamer_sharded tensorizer"
).split()
_DAEMON_HOMES = ("vllm.model_executor.model_loader.weight_cache.daemon", "__main__", "__mp_main__")


def apply(target: Target) -> None:
    on_get_rope(target, _cut, Phase.LENGTH)


def _cut(call: Call) -> None:
    config, served = serving.current_config(), serving.longest_sequence()
    if not served or call.spec.kind not in _KINDS:
        return
    # A profiling run may make one sequence of a whole batch. Drafts run ahead of the last token,
    # a step in flight doubles that, and a device may pad a prompt to a multiple of 128.
    batch = getattr(config.scheduler_config, "max_num_batched_tokens", None) or 0
    rows = max(served, batch) + 2 * serving.draft_tokens() + max(served // 32, 128)
    least = rows + WORTH_CUTTING / call.bytes_per_row
    if (
        max(call.table_lengths(), default=0) >= least
        and _is_the_prompts(call, config.model_config)
        and _counts_tokens(call, config.model_config)
        and _stays_in_this_server(config)
    ):
        call.set_rows(lambda stock: rows if stock >= least else stock, rows)


def _is_the_prompts(call: Call, model_config: Any) -> bool:
    """Whether one of vLLM's own language models asks for it, whose positions the runner gives."""
    text, caller = getattr(model_config, "hf_text_config", None), find_caller()
    if call.spec.max_position != getattr(text, "max_position_embeddings", None):
        return False
    if caller and (caller.is_tower or (caller.layer is not None and not caller.is_vllms_own)):
        return False
    if getattr(model_config, "runner_type", "") == "draft" and not serving.is_speculating():
        return False  # it is built apart from its target, whose length it may be given
    has_own_tables = call.spec.get("use_fope") or getattr(text, "dual_chunk_attention_config", None)
    return serving.is_in_tree(model_config) and not has_own_tables


def _counts_tokens(call: Call, model_config: Any) -> bool:
    media = getattr(model_config, "multimodal_config", None)
    if media is not None and serving.runs_v0_engine():
        return False  # its profiling run takes as many pictures as are allowed, however long
    if getattr(media, "video_pruning_rate", None):
        return False  # kept tokens have their unpruned positions
    if not (call.spec.get("mrope_section") or model_config.uses_mrope) or media is None:
        return not call.spec.get("xdrope_section")
    counts_frames = model_config.hf_config.model_type.startswith(_COUNT_FRAMES)
    return counts_frames or not serving.takes(model_config, "video")


def _stays_in_this_server(config: Any) -> bool:
    """Other loaders, and the daemon behind `ipc_cache`, hand buffers to servers of any length."""
    given = getattr(config.load_config, "load_format", "auto")
    is_daemon = any(hasattr(sys.modules.get(each), "WeightCacheDaemon") for each in _DAEMON_HOMES)
    return getattr(given, "value", given) in _LOAD_FORMATS and not is_daemon
