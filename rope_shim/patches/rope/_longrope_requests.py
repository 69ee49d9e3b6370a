"""Keeps each request on one of LongRoPE's two tables, from its first token to its last.

Keys from one table are noise to queries from the other. So a short prompt's answer ends at the
trained length, and a long prompt neither shares a short one's cached prefix nor, where the runner
cannot say how long it is, gets split into chunks.
"""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

from rope_shim.bootstrap import ENGINE
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.host.device import current_device
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import ALL, TRAINED

ONE_TABLE = "rope.longrope-fixed-table"


def apply_to_v1_engine(target: Target) -> None:
    @target.wrap("EngineCore.__init__")
    def noted(original: Function, core: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        original(core, vllm_config, *args, **kwargs)
        if trained := _trained_length(vllm_config.model_config):
            core.scheduler.add_request = partial(_admit, core.scheduler.add_request, trained)


def _admit(add_request: Function, trained: int, request: Any) -> Any:
    if request.num_prompt_tokens <= trained:
        request.max_tokens = min(request.max_tokens, _room(request.num_prompt_tokens, trained))
    else:
        request.has_long_table = True
        if rehash := getattr(request, "get_hash_new_full_blocks", None):  # from 0.10.2
            request.block_hashes = []
            request.block_hashes = rehash()
    return add_request(request)


def apply_to_hashes(target: Target) -> None:
    @target.wrap("need_extra_keys")
    def if_long(original: Function, request: Any) -> bool:
        return bool(original(request) or getattr(request, "has_long_table", False))

    @target.wrap("generate_block_hash_extra_keys")
    def with_table(original: Function, request: Any, *args: Any, **kwargs: Any) -> Any:
        keys, following = original(request, *args, **kwargs)
        if getattr(request, "has_long_table", False):
            keys = (*(keys or ()), "LongRoPE's long table")
        return keys, following


def apply_to_v1_front_end(target: Target) -> None:
    @target.wrap("Processor.process_inputs")
    def checked(original: Function, processor: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(processor, *args, **kwargs)
        if current_device() == "hpu":  # whose runner keeps a batch of its own
            request = result[-1] if isinstance(result, tuple) else result
            _require_whole(processor.vllm_config, len(request.prompt_token_ids or ()))
        return result


def apply_to_v0_engine(target: Target) -> None:
    @target.wrap("LLMEngine._add_processed_request")
    def checked(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, *args, **kwargs)
        engine, inputs, params = call["self"], call["processed_inputs"], call["params"]
        if not (trained := _trained_length(engine.model_config)):
            return original(*args, **kwargs)
        length = len(inputs.get("prompt_token_ids") or inputs.get("prompt_embeds", ()))
        _require_whole(engine.vllm_config, length)
        if length <= trained and hasattr(params, "max_tokens"):
            call["params"] = params = copy.copy(params)
            params.max_tokens = min(params.max_tokens or trained, _room(length, trained))
        return original(**call)


def _room(prompt: int, trained: int) -> int:
    """The last token of an answer is never fed back, so it needs no position."""
    return trained - prompt + 1


def _require_whole(vllm_config: Any, length: int) -> None:
    """Raises what a front end turns into an error for this one request."""
    trained = _trained_length(vllm_config.model_config)
    is_split = (
        vllm_config.scheduler_config.chunked_prefill_enabled
        or vllm_config.cache_config.enable_prefix_caching
    )
    if trained and length > trained and is_split:
        raise ValueError(
            f"rope-shim: this prompt has {length:,} tokens and needs LongRoPE's long table, which "
            f"this engine would not give to its first {trained:,}. Turn chunked prefill and prefix "
            f"caching off, or set ROPE_SHIM_ENABLE={ONE_TABLE} to use that table for every prompt"
        )


def _trained_length(model_config: Any) -> int | None:
    """None unless this server uses both tables."""
    text = model_config.hf_text_config
    settings = _parsed.read(text).get(ALL, {})
    if settings.get("rope_type") != "longrope":
        return None
    trained = settings.get(TRAINED) or getattr(text, TRAINED, None)
    if not trained or model_config.max_model_len <= trained or _has_one_table():
        return None
    return int(trained)


def _has_one_table() -> bool:
    return any(each.id == ONE_TABLE for each in ENGINE.effective())
