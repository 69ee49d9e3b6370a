"""Computes only the rows of a table that this server can reach.

A GPU kernel does not check its index, so a table is cut only where the largest position is known.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import serving
from rope_shim.compat.callers import find_caller
from rope_shim.compat.get_rope import Call, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.probing import Finding, in_vllm

WORTH_CUTTING = 2**21  # values, or 4 MB
# Their MRoPE counts frames and not seconds, so no token's position is beyond its index.
_COUNT_FRAMES = ("qwen2_vl", "qwen3_vl", "qwen3_5", "glm4v", "glm46v", "glm_ocr", "paddleocr_vl")
_KINDS = "default linear llama3 dynamic ntk yarn deepseek_yarn longrope proportional".split()


def apply(target: Target) -> None:
    on_get_rope(target, _cut)


def _cut(call: Call) -> None:
    spec, config, served = call.spec, serving.current_config(), serving.served_length()
    if not served or spec.kind not in _KINDS or isinstance(spec.get("factor"), list):
        return
    longest = max(spec.max_position, spec.trained * spec.factor)
    if longest * spec.width * (4 if spec.get("mrope_section") else 1) < WORTH_CUTTING:
        return
    if not (
        _is_the_prompts(call, config.model_config) and _counts_tokens(call, config.model_config)
    ):
        return
    # A profiling run may make one sequence of a whole batch. Drafts run ahead of the last token,
    # a step in flight doubles that, and some models start counting at 1 or 2.
    batch = getattr(config.scheduler_config, "max_num_batched_tokens", None) or 0
    rows = max(served, batch) + 2 * serving.draft_tokens() + max(served // 32, 64)
    call.set_rows(lambda stock: min(stock, rows), rows)


def _is_the_prompts(call: Call, model_config: Any) -> bool:
    """Whether one of vLLM's own language models asks for it, whose positions the runner gives."""
    text, caller = getattr(model_config, "hf_text_config", None), find_caller()
    if call.spec.max_position != getattr(text, "max_position_embeddings", None):
        return False
    if caller and (caller.is_tower or (caller.layer is not None and not caller.is_vllms_own)):
        return False
    has_own_tables = call.spec.get("use_fope") or getattr(text, "dual_chunk_attention_config", None)
    return serving.is_in_tree(model_config) and not has_own_tables


def _counts_tokens(call: Call, model_config: Any) -> bool:
    media = getattr(model_config, "multimodal_config", None)
    if getattr(media, "video_pruning_rate", None):
        return False  # kept tokens have their unpruned positions
    if not (call.spec.get("mrope_section") or model_config.uses_mrope) or media is None:
        return not call.spec.get("xdrope_section")
    takes_video = media.get_limit_per_prompt("video") != 0
    return not takes_video or model_config.hf_config.model_type.startswith(_COUNT_FRAMES)


@in_vllm()
def probe() -> Finding:
    from vllm.config import get_current_vllm_config

    from rope_shim.probing.fixtures import configs, ropes, testbed
    from rope_shim.probing.reference.scaling import Spec

    spec, served = Spec(64, 2**15), 2**13
    parsed = configs.parse(
        {**configs.LLAMA, "max_position_embeddings": 2**15}, max_model_len=served
    )
    with testbed.replaced(get_current_vllm_config(), "model_config", parsed):
        rope = ropes.build(spec)
    if not served <= (rows := len(rope.cos_sin_cache)) <= 1.1 * served:
        return Finding.check(False, f"{rows:,} rows to serve {served:,} tokens")
    return ropes.measure(rope, spec, served)
