"""Rope settings in one form, whichever spelling they came in. Plain data: no vLLM, no torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Settings = dict[str, Any]  # one rope's, as transformers 5 spells `rope_parameters`
Ropes = dict[str, Settings]  # by layer type, or under ALL

ALL, GLOBAL, LOCAL = "", "full_attention", "sliding_attention"
THETA, SHARE, TRAINED = "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"
OLD, NEW = "rope_scaling", "rope_parameters"
# What transformers 4 keeps beside `rope_scaling`, and the names that it may have there.
BESIDE = {
    THETA: (THETA, "rotary_emb_base", "global_rope_theta"),
    SHARE: (SHARE, "rotary_pct", "rotary_emb_fraction"),
}
LOCAL_THETA = ("rope_local_base_freq", "local_rope_theta")
# These belong to the model, and not to its scaling.
OWN = (THETA, SHARE, "mrope_section", "mrope_interleaved", "xdrope_section", "llama_4_scaling_beta")
TEXT_KEYS = ("thinker_config", "text_config", "llm_config", "language_config")
_OLD_TYPES = {"mrope": "default", "su": "longrope"}


def split(given: Any) -> Ropes:
    """The value of `rope_scaling` or `rope_parameters`, by layer type."""
    if not isinstance(given, Mapping) or not given:
        return {}
    layers = {layer: each for layer, each in given.items() if isinstance(each, Mapping)}
    return {layer: _tidied(each) for layer, each in (layers or {ALL: given}).items()}


def _tidied(given: Mapping[str, Any]) -> Settings:
    settings = {key: value for key, value in given.items() if value is not None}
    if kind := settings.get("rope_type", settings.pop("type", None)):
        settings["rope_type"] = _OLD_TYPES.get(kind, kind)
    return settings


def beside(section: Mapping[str, Any]) -> Settings:
    """A list of thetas is one for each layer, and is left to the model."""
    found = ((key, section.get(name)) for key, names in BESIDE.items() for name in reversed(names))
    return {key: value for key, value in found if type(value) in (int, float)}


def scaling_of(settings: Settings) -> Settings:
    scaling = {key: value for key, value in settings.items() if key not in OWN}
    return scaling if scaling.get("rope_type", "default") != "default" else {}


def written(section: Mapping[str, Any]) -> tuple[Ropes, list[str]]:
    """What a file's section says, and the settings on which its two spellings disagree.

    As in transformers 5, `rope_scaling` beats `rope_parameters`, and a setting inside either
    beats one beside it.
    """
    old, new, outer = split(section.get(OLD)), split(section.get(NEW)), beside(section)
    ropes = {layer: {**outer, **each} for layer, each in (new or {ALL: {}}).items()}
    if old:
        ropes = overridden(ropes, {OLD: section[OLD], **outer})
    main = main_layer(ropes)
    said = [outer, *(each.get(main) or each.get(ALL) or {} for each in (old, new))]
    clashes = [key for key in BESIDE if len({each[key] for each in said if key in each}) > 1]
    if old and new and scaling_of(said[1]) != scaling_of(said[2]):
        clashes.append("the scaling")
    return ropes, clashes


def main_layer(ropes: Ropes) -> str:
    """The one that scaling is for, where it names no layer type."""
    return GLOBAL if GLOBAL in ropes else min(reversed(ropes), key=lambda each: "sliding" in each)


def overridden(ropes: Ropes, overrides: Mapping[str, Any]) -> Ropes:
    """New scaling replaces the old, and the model keeps whatever of its own is not named."""
    names_scaling = OLD in overrides or NEW in overrides
    changes = split(overrides.get(OLD) or overrides.get(NEW)) or {ALL: {}}
    if ALL in changes:
        scaled = [GLOBAL] if GLOBAL in ropes else [k for k, v in ropes.items() if scaling_of(v)]
        unwindowed = [each for each in ropes if "sliding" not in each]
        changes = dict.fromkeys(scaled or unwindowed or ropes, changes[ALL])
    result = {layer: dict(each) for layer, each in ropes.items()}
    for layer, change in changes.items():
        before = ropes.get(layer) or ropes.get(ALL, {})
        if names_scaling and ("rope_type" in change or not change):
            before = {key: value for key, value in before.items() if key in OWN}
        result[layer] = {**before, **beside(overrides), **change}
    if len(result) > 1 and ALL in result:  # a flat config, and overrides by layer type
        plain = {key: value for key, value in result[ALL].items() if key in OWN}
        result = {GLOBAL: result.pop(ALL), LOCAL: plain, **result}
    return result


def completed(settings: Settings, length: int | None, trained: int | None) -> Settings:
    """With the defaults that transformers 5 gives, and for want of which vLLM raises."""
    settings = {"rope_type": "default", **settings}
    if length and settings["rope_type"] in ("yarn", "llama3", "longrope"):
        settings.setdefault(TRAINED, trained or length)
        if settings["rope_type"] == "yarn":
            settings.setdefault("factor", length / settings[TRAINED])
    return settings
