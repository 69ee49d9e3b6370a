"""Shrinks a config, keeping every layer, the size of a head and every rope setting."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rope_shim.checking.read import spellings
from rope_shim.checking.read.spellings import Json

VOCABULARY = 256
HEADS = r"(\w+_)?(n|num)_\w*heads?(_per_layer)?|num_attention_groups|multi_query_group_num"
WIDTHS = r"\w*(intermediate_size|ffn_hidden_size|ffn_dim|ff_dim|expert_dim)\w*|n_inner|hidden_dim"
Sizes = Sequence[tuple[str, int]]
# The most that a number may be, by its key. The first pattern that fits decides.
_SIZES = (
    (r"pad_token_id|zero_expert_num", 0),
    (r"mamba_n_groups|n_group|topk_group|num_expert_groups?", 1),
    (HEADS, 2),
    (r"\w*experts_per_tok(en)?|moe_top_?k|top_k_experts|moe_k|num_selected_experts", 1),
    (r"\w*experts", 2),
    (WIDTHS, 32),
    (r"[qo]_lora_rank|kv_lora_rank|mamba_chunk_size", 32),
    (r"(\w+_)?vocab_size(_per_layer_input|_base)?", VOCABULARY),
)
_HIDDEN = ("hidden_size", "n_embd", "d_model", "dim")
_HEAD_COUNTS = ("num_attention_heads", "n_head", "n_heads")
_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers")
TOWER_DEPTHS = (*_LAYER_COUNTS, "depth", "encoder_layers", "conf_num_hidden_layers")
# They need a device.
_DROPPED = ("quantization_config", "compression_config", "dual_chunk_attention_config")
_CAPPED = "attn_logit_softcapping"  # it would bend the scores after the rope
_FOLLOW_HIDDEN = ("out_hidden_size", "text_hidden_size")  # a tower's, which some configs check


def changes_for(text: Json, sizes: Sizes = ()) -> dict[str, Any]:
    """What to change in the language model's config, given with its class's defaults.

    `sizes` come before the usual ones.
    """
    sizes = (*sizes, *_SIZES)
    shrunk = {key: _shrunk(key, value, sizes) for key, value in text.items()}
    changes = {key: small for key, small in shrunk.items() if small != text[key]}
    hidden = next((text[key] for key in _HIDDEN if text.get(key)), None)
    heads = next((text[key] for key in _HEAD_COUNTS if isinstance(text.get(key), int)), None)
    if isinstance(hidden, int) and heads:
        head = text.get("qk_rope_head_dim") or text.get("head_dim") or hidden // heads
        heads = _shrunk(_HEAD_COUNTS[0], heads, sizes)
        hidden = heads * head
        changes.update({key: hidden for key in _HIDDEN if key in text})
        if text.get("model_type") == "mimo_v2_flash":  # its sliding layers double the key heads
            changes["num_key_value_heads"] = heads // 2
        if text.get("mamba_d_head"):  # its heads must add up to its own width
            width = hidden * text.get("mamba_expand", 1)
            changes["mamba_d_head"] = width // shrunk.get("mamba_n_heads", heads)
            changes.update({"mamba_d_ssm": width} if text.get("mamba_d_ssm") else {})
    return changes


def few_layers(text: Json, least: int = 2) -> dict[str, Any]:
    """The changes that keep the first layers, as many as it takes to have one of each kind."""
    key = next((key for key in _LAYER_COUNTS if key in text), None)
    if key is None:
        return {}
    lists = {k: v for k, v in text.items() if isinstance(v, list) and len(v) == text[key]}
    kinds = {k: v for k, v in lists.items() if len(set(map(str, v))) <= 4}
    last_new = max((each.index(value) for each in kinds.values() for value in each), default=0)
    count = min(max(last_new + 1, least), text[key])
    changes = {key: count, **{name: each[:count] for name, each in lists.items()}}
    if per_layer := text.get("per_layer_config"):
        changes["per_layer_config"] = {k: v for k, v in per_layer.items() if int(k) < count}
    return changes


def with_shallow_towers(document: Json) -> dict[str, Any]:
    shallow = dict(document)
    for key, tower in document.items():
        if not isinstance(tower, dict):
            continue
        is_counted = {"layer_types", "depths", "adapter_config"} & {*tower, *document}
        if key == "thinker_config":
            shallow[key] = with_shallow_towers(tower)
        elif re.search("vision|audio|encoder", key) and not is_counted:
            shallow[key] = {**tower, **{name: 2 for name in TOWER_DEPTHS if tower.get(name)}}
    return shallow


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


def _shrunk(key: str, value: Any, sizes: Sizes) -> Any:
    most = next((most for name, most in sizes if re.fullmatch(name, key)), value)
    if key == _CAPPED:
        return None
    if key == "vocab_size" and value:
        return most  # a smaller one would lack the tokens that are tried
    if isinstance(value, dict) and not key.startswith("rope"):
        return {name: _shrunk(str(name), each, sizes) for name, each in value.items()}
    if isinstance(value, list):
        return [_shrunk(key, each, sizes) for each in value]
    return min(value, most) if type(value) is int else value
