"""Applies the rope settings among `--hf-overrides` as the user meant them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.get_rope import holding
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import warn_or_refuse
from rope_shim.patches.config import _parsed, _settings
from rope_shim.patches.config._settings import NEW, OLD, SHARE, TEXT_KEYS, THETA, TRAINED
from rope_shim.probing import Finding

LENGTH = "max_position_embeddings"
_ROPE_KEYS = (OLD, NEW, THETA, SHARE)
_FLAGS = (OLD, THETA)  # `--rope-scaling` and `--rope-theta`, before 0.11.1

_held_back: ContextVar[Mapping[str, Any] | None] = ContextVar("rope overrides", default=None)


def apply(target: Target) -> None:
    """vLLM gets the other overrides, and these are applied to the config that it has read."""

    def in_constructor(original: Function, *args: Any, **kwargs: Any) -> None:
        given = arguments(original, *args, **kwargs)
        held, rest = _divided(given)
        with holding(_held_back, held):
            original(**{**given, **rest})
        vars(given["self"]).update({key: given[key] for key in rest if hasattr(given["self"], key)})

    def in_dataclass(original: Function, model_config: Any, *args: Any, **kwargs: Any) -> None:
        fields = vars(model_config)
        held, rest = _divided(fields)
        given = {key: fields[key] for key in rest}
        fields.update(rest)
        try:
            with holding(_held_back, held):
                original(model_config, *args, **kwargs)
        finally:
            vars(model_config).update(given)

    if hasattr(target.module.ModelConfig, "__post_init__"):
        target.wrap("ModelConfig.__post_init__")(in_dataclass)
    else:
        target.wrap("ModelConfig.__init__")(in_constructor)

    @target.wrap("get_config")
    def overridden(original: Function, *args: Any, **kwargs: Any) -> Any:
        if function := kwargs.get("hf_overrides_fn"):
            # A function and no `partial`: transformers deep-copies what it is passed.
            kwargs["hf_overrides_fn"] = lambda config: _through_function(target, function, config)
        held = _held_back.get()
        with holding(_held_back, None):
            config = original(*args, **kwargs)
        if held:
            _override(target, config, held)
            _held_back.set(None)  # the constructor may go on to read another model's config
        return config


def _divided(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The rope overrides, and the constructor's arguments with those taken out."""
    overrides = given.get("hf_overrides") or {}
    if not isinstance(overrides, Mapping):
        return {}, {}
    flags = {key: given[key] for key in _FLAGS if given.get(key)}
    held, rest = _taken_from({**overrides, **flags})
    if not set(_flat(held)) & set(_ROPE_KEYS):
        return {}, {}
    return held, {"hf_overrides": rest, **dict.fromkeys(flags)}


def _taken_from(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    held, rest = {}, {}
    for key, value in overrides.items():
        if key in TEXT_KEYS and isinstance(value, Mapping):
            held[key], others = _taken_from(value)
            rest.update({key: others} if others or not held[key] else {})
        elif key in (*_ROPE_KEYS, LENGTH, TRAINED):
            held[key] = value
        else:
            rest[key] = value
    return held, rest


def _flat(held: Mapping[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in held.items() if key not in TEXT_KEYS}
    for inner in (_flat(held[key]) for key in TEXT_KEYS if key in held):
        replaced = (OLD, NEW) if OLD in inner or NEW in inner else ()
        flat = {**{key: value for key, value in flat.items() if key not in replaced}, **inner}
    return flat


def _override(target: Target, config: Any, held: Mapping[str, Any]) -> None:
    section, named = _parsed.language_parts(config)[-1], _flat(held)
    before = _parsed.read(section)
    ropes = _settings.overridden(before, named)
    if cause := _cannot_honour(section, before, ropes, named):
        warn_or_refuse(f"the rope override {cause}", "It is passed on as vLLM would pass it")
        _as_vllm_would(config, held)
        return
    stock = None
    with suppress(Exception):  # then the patch has certainly acted
        stock = _effect(_as_vllm_would(copy.deepcopy(config), held))
    vars(section).update({key: named[key] for key in (TRAINED,) if key in named})
    ropes = _parsed.completed(section, ropes)  # before the length changes
    _parsed.write(config, ropes)
    if length := named.get(LENGTH) or _implied_length(section, ropes, before):
        for part in _parsed.language_parts(config):
            vars(part).update({LENGTH: length} if part is section or LENGTH in vars(part) else {})
    if stock != (ours := _effect(config)):
        target.acted(changes_keys=stock is None or stock[0] != ours[0], config=config)


def _cannot_honour(
    section: Any, before: _settings.Ropes, ropes: _settings.Ropes, named: Mapping[str, Any]
) -> str:
    if not all(isinstance(named.get(key) or {}, Mapping) for key in (OLD, NEW)):
        return "is not a JSON object"
    if THETA in named and type(named[THETA]) not in (int, float):
        return "has a rope_theta that is not a number"
    if not any(word in key for key in vars(section) for word in ("rope", "rotary")):
        return f"is for a model of type {section.model_type}, whose config has no rope settings"
    if unknown := set(ropes) - {*before, *(getattr(section, "layer_types", None) or ())}:
        return f"names {min(unknown)}, and this model has no such layer type"
    if any("factor" in each and not _settings.scaling_of(each) for each in ropes.values()):
        return "has a factor but no rope_type"
    return ""


def _implied_length(section: Any, ropes: _settings.Ropes, before: _settings.Ropes) -> int | None:
    """Where vLLM would not work it out by itself."""
    main = _settings.main_layer(ropes)
    scaling = _settings.scaling_of(ropes[main])
    if scaling.get("rope_type") != "yarn" or scaling == _settings.scaling_of(before.get(main, {})):
        return None
    if features.length_ignores_yarn_factor() or "gemma3" in section.model_type:
        return int(scaling[TRAINED] * scaling["factor"])
    return None


def _as_vllm_would(config: Any, held: Mapping[str, Any]) -> Any:
    for key, value in held.items():
        if key in TEXT_KEYS:
            _merge(getattr(config, key), value)
        else:
            setattr(config, key, copy.deepcopy(value))
    return config


def _merge(section: Any, held: Mapping[str, Any]) -> None:
    """Below the top level, vLLM merges a dict into the one that is there."""
    for key, value in held.items():
        old = getattr(section, key, None)
        if key in TEXT_KEYS:
            _merge(old, value)
        else:
            merged = {**old, **value} if isinstance(old, dict) and value else value
            setattr(section, key, merged)


def _effect(config: Any) -> tuple[Any, Any]:
    """What the model's constructor will find."""
    section = _parsed.language_parts(config)[-1]
    length = getattr(section, LENGTH, None)
    if not features.config_has_rope_parameters():
        return _parsed.read(section), length
    ropes = _settings.split(getattr(section, NEW, None))
    return {layer: {"rope_type": "default", **each} for layer, each in ropes.items()}, length


def _through_function(target: Target, function: Function, config: Any) -> Any:
    """A function's changes to the rope settings are overrides like any others."""
    parts = _parsed.language_parts(config)
    kept = [{k: copy.deepcopy(v) for k, v in vars(p).items() if k in _ROPE_KEYS} for p in parts]
    result = function(config)
    changed = {
        key: value
        for part, before in zip(parts, kept)
        for key, value in vars(part).items()
        if key in _ROPE_KEYS and value != before.get(key)
    }
    if changed and result is config:
        for part, before in zip(parts, kept):
            for key in changed:
                vars(part).pop(key, None)
            vars(part).update(before)
        _override(target, config, changed)
    return result


def probe() -> Finding:
    from rope_shim.probing.fixtures import configs

    yarn = {"rope_type": "yarn", "factor": 4.0, TRAINED: configs.LLAMA[LENGTH]}
    for spelling in (NEW, OLD):
        try:
            parsed = configs.parse({**configs.LLAMA, THETA: 5e6}, hf_overrides={spelling: yarn})
        except (KeyError, TypeError, ValueError) as error:
            return Finding.check(False, f"given as {spelling}: {error!r}")
        got = configs.settings(parsed)
        found = got.get("rope_type"), got.get(THETA), parsed.max_model_len
        if found != ("yarn", 5e6, 4 * yarn[TRAINED]):
            said = "the model gets {} with theta {}, for {} tokens".format(*found)
            return Finding.check(False, f"given as {spelling}, {said}")
    return Finding.check(True, "both spellings give YaRN, the model's theta and the longer context")
