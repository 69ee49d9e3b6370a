"""Reads the ropes that a config asks for, in each published spelling, without vLLM's help."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from rope_shim.checking import limits
from rope_shim.checking.limits import BadInput

Json = Mapping[str, Any]

ALL_LAYERS = "all layers"
TRAINED = "original_max_position_embeddings"

# Each rope type that there is a reference for, and the settings that it cannot do without.
REQUIRED = {
    "default": (),
    "linear": ("factor",),
    "dynamic": (),
    "ntk": ("factor",),
    "yarn": (),
    "deepseek_yarn": (),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "longrope": ("short_factor", "long_factor"),
    "proportional": (),
}
_OLD_TYPES = {"su": "longrope", "mrope": "default"}
_TEXT_KEYS = ("thinker_config", "text_config", "llm_config", "language_config")
_ROPE_KEYS = ("rope_scaling", "rope_parameters")
# Settings that may lie at the top level, and their other names there.
_TOP_LEVEL = {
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
_KNOWN_ELSEWHERE = (
    "qk_rope_head_dim rotary_dim attn_rotary_emb rope_local_base_freq rope_interleave "
    "ignore_keys_at_rope_validation"
).split()
_ROPY = re.compile(r"(?<![a-z])(m?rope|rotary|yarn|ntk)|temperature_tuning|logn_attn")
_POSITIVE = (
    *_TOP_LEVEL,
    *"factor alpha mixed_b low_freq_factor high_freq_factor max_trained_positions".split(),
)
_NOT_NEGATIVE = (
    "attention_factor attn_factor mscale mscale_all_dim beta_fast beta_slow extrapolation_factor"
).split()
_LEAST = {**dict.fromkeys(_POSITIVE, 1e-9), **dict.fromkeys(_NOT_NEGATIVE, 0)}
_LISTS = ("short_factor", "long_factor", "mrope_section")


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
    outer = {name: each for name, each in config.items() if name not in (*_ROPE_KEYS, "rope_theta")}
    return {**outer, key: with_text(config[key], text)}


def is_per_layer(text: Json) -> bool:
    return any(isinstance(each, dict) for each in _rope_dict(text).values())


def in_one_spelling(text: Json) -> dict[str, Any]:
    """Where a config has both, `rope_scaling` counts, and the other fills in what it leaves out."""
    if not all(text.get(key) for key in _ROPE_KEYS):
        return {key: each for key, each in text.items() if each or key not in _ROPE_KEYS}
    older = {key: each for key, each in text.items() if key != "rope_scaling"}
    named = {key: text[key] for key in ("rope_scaling", "rope_theta") if text.get(key)}
    return with_overrides(older, named)


def with_overrides(config: Json, overrides: Json) -> dict[str, Any]:
    """What the user means by `--hf-overrides`, whether or not this vLLM takes it that way."""
    text = in_one_spelling(text_config(config))
    levels = (overrides, text_config(overrides))[: 1 + bool(text_key(overrides))]
    for is_nested, changes in enumerate(levels):
        if {*_ROPE_KEYS, *_TOP_LEVEL} & set(changes):
            rope = _overridden(_rope_dict(text), changes, bool(is_nested))
            key = "rope_parameters" if "rope_parameters" in text else "rope_scaling"
            key = "rope_parameters" if is_per_layer({key: rope}) else key
            text = {name: each for name, each in text.items() if name not in _ROPE_KEYS}
            text.update({key: rope} if rope else {})
            if key == "rope_scaling":  # whose readers look for these beside it
                text.update({name: rope[name] for name in _TOP_LEVEL if name in rope})
        text.update({k: v for k, v in changes.items() if k not in (*_TEXT_KEYS, *_ROPE_KEYS)})
    return text


def _overridden(old: Json, changes: Json, is_nested: bool) -> dict[str, Any]:
    """New scaling replaces the old, but not the base, the width or the sections.

    Under `text_config`, vLLM merges it into the old instead.
    """
    new = _rope_dict(changes)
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
    beside = {name: changes[name] for name in _TOP_LEVEL if changes.get(name) is not None}
    kind = new.get("rope_type", new.get("type"))
    if set(_ROPE_KEYS) & set(changes) and (
        not new or kind == "default" or (kind and not is_nested)
    ):
        old = {name: each for name, each in old.items() if name in _OUTLASTS_SCALING}
    elif kind:
        old = {name: each for name, each in old.items() if name not in ("rope_type", "type")}
    merged = {**old, **beside, **new}
    return {"rope_type": "default", **merged} if merged and "type" not in merged else merged


def old_spelling(parameters: Json) -> dict[str, Any]:
    """`rope_parameters` as the attributes that transformers 4 reads."""
    own = dict(parameters.get("full_attention", parameters))
    spelled = {name: own[key] for key, names in _TOP_LEVEL.items() if key in own for name in names}
    if local := parameters.get("sliding_attention"):
        spelled["rope_local_base_freq"] = local.get("rope_theta")
    rest = {key: each for key, each in own.items() if key not in _TOP_LEVEL or key == TRAINED}
    rest["type"] = rest["rope_type"] = rest.get("rope_type", rest.get("type", "default"))
    is_plain = rest["type"] == "default" and "mrope_section" not in rest
    return {**spelled, "rope_scaling": None if is_plain else rest}


def read_ropes(text: Json, defaults: Json | None = None) -> dict[str, dict[str, Any]]:
    """Settings by layer type, spelled as `rope_parameters`. Empty if there is no sign of a rope.

    `defaults` is the config as its own class fills it in, for what the file leaves unsaid.
    """
    given, filled = _by_layer(text), _by_layer(defaults or {})
    if set(given) == {ALL_LAYERS} and "full_attention" in filled:
        given = {"full_attention": given[ALL_LAYERS]}  # the class knows of other layers
    layers = dict.fromkeys([*given, *(each for each in filled if each != ALL_LAYERS)])
    ropes = {}
    for layer in layers:
        usual = filled.get(layer, {})
        if layer in given:
            usual = {key: value for key, value in usual.items() if key in _TOP_LEVEL}
        if settings := {**usual, **given.get(layer, {})}:
            ropes[layer] = _validated(settings)
    return ropes


def read_shape(text: Json, layer: str, settings: Json) -> tuple[int, int]:
    """The size of the head that the rope is given, and how much of it turns."""
    if latent := _size(text, "qk_rope_head_dim"):
        return latent, latent
    head = _size(_layer_overrides(text, layer), "head_dim")
    head = head or (_size(text, "global_head_dim") if layer == "full_attention" else None)
    head = head or _size(text, "head_dim", "attention_head_dim", "kv_channels")
    if head is None:
        hidden = _size(text, "hidden_size", "n_embd", "d_model")
        heads = _size(text, "num_attention_heads", "n_head", "n_heads")
        if hidden is None or heads is None:
            raise BadInput("the config has no head_dim, nor hidden_size and num_attention_heads")
        head = hidden // heads
    width = _size(text, "rotary_dim", "attn_rotary_emb")
    width = width or int(head * settings.get("partial_rotary_factor", 1))
    if not 4 <= width <= head <= 4096:
        raise BadInput(f"the config rotates {width} dimensions of a head of {head}")
    for name in ("short_factor", "long_factor"):
        if len(settings.get(name, range(width // 2))) != width // 2:
            raise BadInput(f"{name} has {len(settings[name])} entries for {width // 2} pairs")
    return head, width


def read_length(text: Json) -> int | None:
    length = _size(text, "max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    limits.check_length(length or 0)
    return length


def other_rope_keys(text: Json) -> list[str]:
    """Those that are set, seem to bear on a rope, and mean nothing to `read_ropes`."""
    known = {*_ROPE_KEYS, *_KNOWN_ELSEWHERE, *(n for names in _TOP_LEVEL.values() for n in names)}
    return [key for key, each in text.items() if each and key not in known and _ROPY.search(key)]


def declares_mtp(text: Json) -> bool:
    names = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules")
    return any(text.get(name) for name in names)


def _layer_overrides(text: Json, layer: str) -> Json:
    """What `per_layer_config`, whose keys are layer numbers, says of the first layer of a type."""
    types, overrides = text.get("layer_types"), text.get("per_layer_config")
    if not (isinstance(types, list) and layer in types and isinstance(overrides, dict)):
        return {}
    number = str(types.index(layer)).lstrip("0")
    found = next((each for key, each in overrides.items() if str(key).lstrip("0") == number), None)
    return found if isinstance(found, dict) else {}


def _rope_dict(text: Json) -> Json:
    key = next((key for key in _ROPE_KEYS if text.get(key) not in (None, {})), None)
    if key and not isinstance(text[key], dict):
        raise BadInput(f"{key} must be an object, not {_shown(text[key])}")
    return {name: value for name, value in text[key].items() if value is not None} if key else {}


def _by_layer(text: Json) -> dict[str, dict[str, Any]]:
    shared = {
        setting: text[name]
        for setting, names in _TOP_LEVEL.items()
        for name in reversed(names)
        if text.get(name) is not None
    }
    rope = _rope_dict(text)
    layers = {name: each for name, each in rope.items() if isinstance(each, dict)}
    if not layers:
        layers = {ALL_LAYERS: dict(rope)}
        if (local := text.get("rope_local_base_freq")) is not None:  # Gemma 3
            layers = {"full_attention": dict(rope), "sliding_attention": {"rope_theta": local}}
    if text.get("rotary_dim") and not (rope or shared):  # GPT-J has no other setting
        shared = {"rope_type": "default"}
    return {
        layer: {**shared, **{name: value for name, value in each.items() if value is not None}}
        for layer, each in layers.items()
    }


def _validated(settings: dict[str, Any]) -> dict[str, Any]:
    if "factor" in settings and not {"rope_type", "type"} & set(settings):
        raise BadInput("the rope settings have a factor but no rope_type")
    kind = settings.get("rope_type", settings.pop("type", "default"))
    if not isinstance(kind, str) or _OLD_TYPES.get(kind, kind) not in REQUIRED:
        raise BadInput(f"unknown rope type {_shown(kind)}; check knows {', '.join(REQUIRED)}")
    kind = settings["rope_type"] = _OLD_TYPES.get(kind, kind)
    for name in REQUIRED[kind]:
        if name not in settings:
            raise BadInput(f"rope type {kind} needs {name}")
    for name, value in settings.items():
        if name in _LISTS:
            least = 0 if name == "mrope_section" else 1e-9
            if not (isinstance(value, list) and all(_is_number(each, least) for each in value)):
                raise BadInput(f"{name} must be a list of positive numbers, not {_shown(value)}")
        elif name in _LEAST and not _is_number(value, _LEAST[name]):
            raise BadInput(f"{name} must be a positive number, not {_shown(value)}")
    return settings


def _size(text: Json, *names: str) -> int | None:
    """The first of these that is given. Some configs write 0 for "none"."""
    name = next((name for name in names if text.get(name) not in (None, 0)), None)
    if name and not (_is_number(text[name], 1) and text[name] == int(text[name])):
        raise BadInput(f"{name} must be a whole number, not {_shown(text[name])}")
    return int(text[name]) if name else None


def _is_number(value: Any, least: float) -> bool:
    return type(value) in (int, float) and least <= value < 1e30


def _shown(value: Any) -> str:
    text = json.dumps(value, default=repr)
    return text if len(text) <= 40 else f"{text[:37]}..."
