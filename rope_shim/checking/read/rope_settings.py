"""Reads and validates the ropes that a config asks for, without vLLM's help."""

from __future__ import annotations

import re
from typing import Any

from rope_shim.checking.read import limits
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.spellings import ROPE_KEYS, TOP_LEVEL, Json, rope_dict, shown

ALL_LAYERS = "all layers"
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
_KNOWN_ELSEWHERE = (
    "qk_rope_head_dim rotary_dim attn_rotary_emb rope_local_base_freq rope_interleave "
    "rope_ratio original_rope rotary_kwargs "
    "ignore_keys_at_rope_validation _rope_shim_acts"  # 0.2.0 left the last in configs
).split()
_ROPY = re.compile(r"(?<![a-z])(m?rope|rotary|yarn|ntk)|temperature_tuning|logn_attn")
_POSITIVE = (
    *TOP_LEVEL,
    *"factor alpha mixed_b low_freq_factor high_freq_factor max_trained_positions".split(),
)
_NOT_NEGATIVE = (
    "attention_factor attn_factor mscale mscale_all_dim beta_fast beta_slow extrapolation_factor"
).split()
_LEAST = {**dict.fromkeys(_POSITIVE, 1e-9), **dict.fromkeys(_NOT_NEGATIVE, 0)}
_LISTS = ("short_factor", "long_factor", "mrope_section")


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
            usual = {key: value for key, value in usual.items() if key in TOP_LEVEL}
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
    known = {*ROPE_KEYS, *_KNOWN_ELSEWHERE, *(n for names in TOP_LEVEL.values() for n in names)}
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


def _by_layer(text: Json) -> dict[str, dict[str, Any]]:
    shared = {
        setting: text[name]
        for setting, names in TOP_LEVEL.items()
        for name in reversed(names)
        if text.get(name) is not None
    }
    rope = rope_dict(text)
    layers = {name: each for name, each in rope.items() if isinstance(each, dict)}
    if not layers:
        layers = {ALL_LAYERS: dict(rope)}
        if (local := text.get("rope_local_base_freq")) is not None:  # Gemma 3
            layers = {"full_attention": dict(rope), "sliding_attention": {"rope_theta": local}}
    if text.get("model_type") == "chatglm":  # whose code holds the rest
        if not _is_number(ratio := text.get("rope_ratio", 1), 1e-9):
            raise BadInput(f"rope_ratio must be a positive number, not {shown(ratio)}")
        shared = {"rope_theta": 10000 * ratio, "partial_rotary_factor": 0.5}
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
        raise BadInput(f"unknown rope type {shown(kind)}; check knows {', '.join(REQUIRED)}")
    kind = settings["rope_type"] = _OLD_TYPES.get(kind, kind)
    for name in REQUIRED[kind]:
        if name not in settings:
            raise BadInput(f"rope type {kind} needs {name}")
    for name, value in settings.items():
        if name in _LISTS:
            least = 0 if name == "mrope_section" else 1e-9
            if not (isinstance(value, list) and all(_is_number(each, least) for each in value)):
                raise BadInput(f"{name} must be a list of positive numbers, not {shown(value)}")
        elif name in _LEAST and not _is_number(value, _LEAST[name]):
            raise BadInput(f"{name} must be a positive number, not {shown(value)}")
    return settings


def _size(text: Json, *names: str) -> int | None:
    """The first of these that is given. Some configs write 0 for "none"."""
    name = next((name for name in names if text.get(name) not in (None, 0)), None)
    if name and not (_is_number(text[name], 1) and text[name] == int(text[name])):
        raise BadInput(f"{name} must be a whole number, not {shown(text[name])}")
    return int(text[name]) if name else None


def _is_number(value: Any, least: float) -> bool:
    return type(value) in (int, float) and least <= value < 1e30
