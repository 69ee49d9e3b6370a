"""Rope settings in one form, whichever spelling they came in. Plain data: no vLLM, no torch."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from rope_shim.rotary.changes import changes

Settings = dict[str, Any]  # one rope's, as transformers 5 spells `rope_parameters`
Ropes = dict[str, Settings]  # by layer type, or under ALL

ALL, GLOBAL, LOCAL = "", "full_attention", "sliding_attention"
PLAIN = "main"  # DeepSeek-V4's unscaled rope, to which the settings beside the others belong
THETA, SHARE, TRAINED = "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"
OLD, NEW = "rope_scaling", "rope_parameters"
# What transformers 4 keeps beside `rope_scaling`, and the names that it may have there.
BESIDE = {
    THETA: (THETA, "rotary_emb_base", "global_rope_theta"),
    SHARE: (SHARE, "rotary_pct", "rotary_emb_fraction"),
}
LOCAL_THETA = ("rope_local_base_freq", "local_rope_theta")
# These belong to the model, and not to its scaling.
SECTIONS = ("mrope_section", "mrope_interleaved", "xdrope_section")
OWN = (THETA, SHARE, *SECTIONS, "llama_4_scaling_beta")
TEXT_KEYS = ("thinker_config", "text_config", "llm_config", "language_config")
_TYPE_KEYS = {"rope_type", "type"}
_OLD_TYPES = {"mrope": "default", "su": "longrope"}


def split(given: Any) -> Ropes:
    """The value of `rope_scaling` or `rope_parameters`, by layer type."""
    if not isinstance(given, Mapping) or not given:
        return {}
    layers = {layer: each for layer, each in given.items() if isinstance(each, Mapping)}
    if _TYPE_KEYS & set(given):  # a plugin's own setting may be an object too
        layers = {k: each for k, each in layers.items() if {*_TYPE_KEYS, THETA} & set(each)}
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


def overridden(
    ropes: Ropes, overrides: Mapping[str, Any], kept: Container[str] | None = OWN
) -> Ropes:
    """Of the settings that new scaling does not name, those in `kept` stay. With None, all do."""
    names_scaling = OLD in overrides or NEW in overrides
    named = split(overrides.get(OLD) or overrides.get(NEW)) or {ALL: {}}
    if ALL in named:
        scaled = [GLOBAL] if GLOBAL in ropes else [k for k, v in ropes.items() if scaling_of(v)]
        unwindowed = [each for each in ropes if "sliding" not in each]
        named = dict.fromkeys(scaled or unwindowed or ropes, named[ALL])
    result = {layer: dict(each) for layer, each in ropes.items()}
    for layer, change in named.items():
        before = ropes.get(layer) or ropes.get(ALL, {})
        is_removal = not change or change.get("rope_type") == "default"
        if names_scaling and (is_removal or ("rope_type" in change and kept is not None)):
            before = {key: value for key, value in before.items() if key in (kept or OWN)}
        result[layer] = {**before, **({} if PLAIN in ropes else beside(overrides)), **change}
    if PLAIN in ropes:
        result[PLAIN].update(beside(overrides))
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


def effect(ropes: Ropes) -> Ropes:
    """Equal for two sets of settings that give the same ropes."""
    usual = {THETA: 10000, SHARE: 1}
    return {
        layer: {**usual, **scaling_of(each), **{key: each[key] for key in OWN if key in each}}
        for layer, each in ropes.items()
    }


def described(before: Ropes, after: Ropes) -> list[str]:
    old, new = effect(before), effect(after)
    return [
        change
        for layer, settings in new.items()
        for change in changes(old.get(layer) or old[main_layer(old)], settings)
    ]
