"""Reads Mistral's `params.json` as the transformers config that means the same."""

from __future__ import annotations

from typing import Any

from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.spellings import TRAINED, Json

_RENAMED = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "hidden_dim": "intermediate_size",
    "norm_eps": "rms_norm_eps",
}
_KEPT = ("head_dim", "vocab_size", "rope_theta", "max_position_embeddings", "qk_rope_head_dim")
_YARN = {"factor": "factor", TRAINED: TRAINED, "beta": "beta_fast", "alpha": "beta_slow"}
_VLLMS_DEFAULT_LENGTH = 128_000


def translate(params: Json) -> dict[str, Any]:
    yarn, query_scale = (_section(params, name) for name in ("yarn", "llama_4_scaling"))
    document = {
        "max_position_embeddings": _VLLMS_DEFAULT_LENGTH,
        "sliding_window": None,
        **{new: params[old] for old, new in _RENAMED.items() if old in params},
        **{key: params[key] for key in _KEPT if params.get(key) is not None},
    }
    if yarn:
        scaling = {new: yarn[old] for old, new in _YARN.items() if old in yarn}
        scaling.update({} if yarn.get("apply_scale", True) else {"attention_factor": 1.0})
        scaling.update({"llama_4_scaling_beta": query_scale.get("beta")} if query_scale else {})
        document["rope_scaling"] = {"rope_type": "yarn", **scaling}
    # Transformers has one length for YaRN and the query scale, and names its experts otherwise.
    one_length = not query_scale or query_scale.get(TRAINED) == yarn.get(TRAINED)
    if one_length and not params.get("moe"):
        family = "Ministral3" if query_scale else "Mistral"
        document.update(architectures=[f"{family}ForCausalLM"], model_type=family.lower())
    elif query_scale:
        document["rope_query_scale"] = query_scale
    return document


def _section(params: Json, name: str) -> Json:
    section = params.get(name) or {}
    if not isinstance(section, dict):
        raise BadInput(f"{name} in params.json must be an object")
    return section
