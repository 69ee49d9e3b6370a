"""Finds the rope settings in each published spelling of a config, and applies overrides."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from rope_shim.checking.read.limits import BadInput

Json = Mapping[str, Any]

TRAINED = "original_max_position_embeddings"

_TEXT_KEYS = ("thinker_config", "text_config", "llm_config", "language_config")
ROPE_KEYS = ("rope_scaling", "rope_parameters")
# Settings that may lie at the top level, and their other names there.
TOP_LEVEL = {
    "rope_theta": ("rope_theta", "rotary_emb_base"),
    "partial_rotary_factor": ("partial_rotary_factor", "rotary_pct", "rotary_emb_fraction"),
    TRAINED: (TRAINED,),
}
_OUTLASTS_SCALING = (
    "rope_theta",
    "partial_rotary_factor",
    "mrope_section",
    "mrope_interleaved",
    "llama_4_scaling_beta",
)


def text_key(config: Json) -> str | None:
    return next((key for key in _TEXT_KEYS if isinstance(config.get(key), dict)), None)


def text_config(config: Json) -> Json:
    """The language model's part. Older multimodal configs keep some of it at the top level."""
    key = text_key(config)
    return text_config(config[key]) if key else config


def with_text(config: Json, text: Json) -> dict[str, Any]:
    """The whole config around another language model's part, with no rope settings above it."""
    if not (key := text_key(config)):
        return dict(text)
    outer = {name: each for name, each in config.items() if name not in (*ROPE_KEYS, "rope_theta")}
    return {**outer, key: with_text(config[key], text)}


def is_per_layer(text: Json) -> bool:
    return any(isinstance(each, dict) for each in rope_dict(text).values())


def in_one_spelling(text: Json) -> dict[str, Any]:
    """Where a config has both, `rope_scaling` counts, and the other fills in what it leaves out."""
    if not all(text.get(key) for key in ROPE_KEYS):
        return {key: each for key, each in text.items() if each or key not in ROPE_KEYS}
    older = {key: each for key, each in text.items() if key != "rope_scaling"}
    named = {key: text[key] for key in ("rope_scaling", "rope_theta") if text.get(key)}
    return with_overrides(older, named)


def with_overrides(config: Json, overrides: Json) -> dict[str, Any]:
    """What the user means by `--hf-overrides`, whether or not this vLLM takes it that way."""
    text = in_one_spelling(text_config(config))
    levels = (overrides, text_config(overrides))[: 1 + bool(text_key(overrides))]
    for is_nested, changes in enumerate(levels):
        if {*ROPE_KEYS, *TOP_LEVEL} & set(changes):
            rope = _overridden(rope_dict(text), changes, bool(is_nested))
            key = "rope_parameters" if "rope_parameters" in text else "rope_scaling"
            key = "rope_parameters" if is_per_layer({key: rope}) else key
            text = {name: each for name, each in text.items() if name not in ROPE_KEYS}
            text.update({key: rope} if rope else {})
            if key == "rope_scaling":  # whose readers look for these beside it
                text.update({name: rope[name] for name in TOP_LEVEL if name in rope})
        text.update({k: v for k, v in changes.items() if k not in (*_TEXT_KEYS, *ROPE_KEYS)})
    return text


def _overridden(old: Json, changes: Json, is_nested: bool) -> dict[str, Any]:
    """New scaling replaces the old, but not the base, the width or the sections.

    Under `text_config`, vLLM merges it into the old instead.
    """
    new = rope_dict(changes)
    if is_per_layer(changes):
        flat = {} if is_per_layer({"rope_scaling": old}) else old
        usual = {layer: old.get(layer, flat) for layer in new}
        merged = {
            layer: _overridden(usual[layer], {"rope_scaling": new[layer]}, is_nested)
            for layer in new
        }
        return {**({} if flat else old), **merged}
    if is_per_layer({"rope_scaling": old}):
        layers = [each for each in old if "sliding" not in each] or list(old)
        layers = ["full_attention"] if "full_attention" in old else layers
        return {**old, **{layer: _overridden(old[layer], changes, is_nested) for layer in layers}}
    beside = {name: changes[name] for name in TOP_LEVEL if changes.get(name) is not None}
    kind = new.get("rope_type", new.get("type"))
    if set(ROPE_KEYS) & set(changes) and (not new or kind == "default" or (kind and not is_nested)):
        old = {name: each for name, each in old.items() if name in _OUTLASTS_SCALING}
    elif kind:
        old = {name: each for name, each in old.items() if name not in ("rope_type", "type")}
    merged = {**old, **beside, **new}
    return {"rope_type": "default", **merged} if merged and "type" not in merged else merged


def old_spelling(parameters: Json) -> dict[str, Any]:
    """`rope_parameters` as the attributes that transformers 4 reads."""
    own = dict(parameters.get("full_attention", parameters))
    spelled = {name: own[key] for key, names in TOP_LEVEL.items() if key in own for name in names}
    if local := parameters.get("sliding_attention"):
        spelled["rope_local_base_freq"] = local.get("rope_theta")
    rest = {key: each for key, each in own.items() if key not in TOP_LEVEL or key == TRAINED}
    rest["type"] = rest["rope_type"] = rest.get("rope_type", rest.get("type", "default"))
    is_plain = rest["type"] == "default" and "mrope_section" not in rest
    return {**spelled, "rope_scaling": None if is_plain else rest}


def rope_dict(text: Json) -> Json:
    key = next((key for key in ROPE_KEYS if text.get(key) not in (None, {})), None)
    if key and not isinstance(text[key], dict):
        raise BadInput(f"{key} must be an object, not {shown(text[key])}")
    return {name: value for name, value in text[key].items() if value is not None} if key else {}


def shown(value: Any) -> str:
    text = json.dumps(value, default=repr)
    return text if len(text) <= 40 else f"{text[:37]}..."
