"""Shrinks a config, keeping every layer, the size of a head and every rope setting."""

from __future__ import annotations

import re
from typing import Any

from rope_shim.checking.read import spellings
from rope_shim.checking.read.spellings import Json

VOCABULARY = 256
_HEADS = 2
# The most that a number may be, by its key. The first pattern that fits decides.
_SIZES = (
    (r"pad_token_id|zero_expert_num", 0),
    (r"mamba_n_groups|n_group|topk_group|num_expert_groups?", 1),
    (r"(\w+_)?(n|num)_\w*heads?(_per_layer)?|num_attention_groups|multi_query_group_num", _HEADS),
    (r"\w*experts_per_tok(en)?|moe_top_?k|top_k_experts|moe_k|num_selected_experts", 1),
    (r"\w*experts", 2),
    (r"\w*(intermediate_size|ffn_hidden_size|ffn_dim|ff_dim|expert_dim)\w*|n_inner|hidden_dim", 32),
    (r"[qo]_lora_rank|kv_lora_rank|mamba_chunk_size", 32),
    (r"(\w+_)?vocab_size(_per_layer_input|_base)?", VOCABULARY),
)
_HIDDEN = ("hidden_size", "n_embd", "d_model", "dim")
_HEAD_COUNTS = ("num_attention_heads", "n_head", "n_heads")
# They need a device.
_DROPPED = ("quantization_config", "compression_config", "dual_chunk_attention_config")
_CAPPED = "attn_logit_softcapping"  # it would bend the scores after the rope
_FOLLOW_HIDDEN = ("out_hidden_size", "text_hidden_size")  # a tower's, which some configs check


def changes_for(text: Json) -> dict[str, Any]:
    """What to change in the language model's config, given with its class's defaults."""
    changes = {key: small for key, value in text.items() if (small := _shrunk(key, value)) != value}
    hidden = next((text[key] for key in _HIDDEN if text.get(key)), None)
    heads = next((text[key] for key in _HEAD_COUNTS if isinstance(text.get(key), int)), None)
    if isinstance(hidden, int) and heads:
        head = text.get("qk_rope_head_dim") or text.get("head_dim") or hidden // heads
        hidden = min(heads, _HEADS) * head
        changes.update({key: hidden for key in _HIDDEN if key in text})
        if text.get("model_type") == "mimo_v2_flash":  # its sliding layers double the key heads
            changes["num_key_value_heads"] = 1
        if text.get("mamba_d_head"):  # its heads must add up to its own width
            width = hidden * text.get("mamba_expand", 1)
            changes["mamba_d_head"] = width // _HEADS
            changes.update({"mamba_d_ssm": width} if text.get("mamba_d_ssm") else {})
    return changes


def shrink(document: Json, changes: Json, *, add: bool = True) -> dict[str, Any]:
    """Without `add`, as for an override, only what the document already names is changed."""
    inner = spellings.text_key(document)
    small = cleaned(document)
    for tower in small.values():
        if isinstance(tower, dict) and "hidden_size" in changes:
            tower.update({key: changes["hidden_size"] for key in _FOLLOW_HIDDEN if key in tower})
    small.update({k: v for k, v in changes.items() if k in small or (add and not inner)})
    if inner:
        small[inner] = shrink(document[inner], changes, add=add)
    return small


def cleaned(document: Json) -> dict[str, Any]:
    return {
        key: cleaned(value) if isinstance(value, dict) else value
        for key, value in document.items()
        if key not in _DROPPED
    }


def _shrunk(key: str, value: Any) -> Any:
    if key == _CAPPED:
        return None
    if key == "vocab_size" and value:
        return VOCABULARY  # a smaller one would lack the tokens that are tried
    if isinstance(value, dict) and not key.startswith("rope"):
        return {name: _shrunk(str(name), each) for name, each in value.items()}
    if isinstance(value, list):
        return [_shrunk(key, each) for each in value]
    if type(value) is int:
        return min(value, next((most for name, most in _SIZES if re.fullmatch(name, key)), value))
    return value
