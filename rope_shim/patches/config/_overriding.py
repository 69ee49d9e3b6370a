"""What an override of the rope's settings means, whether it is a dict or a function."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rope_shim.compat import features
from rope_shim.core.swaps import Function
from rope_shim.patches.config import _parsed, _settings
from rope_shim.patches.config._settings import (
    BESIDE,
    LOCAL,
    LOCAL_THETA,
    NEW,
    OLD,
    OWN,
    SECTIONS,
    TEXT_KEYS,
    THETA,
    TRAINED,
    Ropes,
)

LENGTH = "max_position_embeddings"
ROPE_KEYS = (OLD, NEW, *(name for names in BESIDE.values() for name in names))
_TOWERS = ("vision_config", "audio_config", "thinker_config")


class CannotHonour(Exception):
    """Holds the rest of a sentence that begins "the rope override"."""


def levels(overrides: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """From the top level down to the language model's."""
    yield {key: value for key, value in overrides.items() if key not in TEXT_KEYS}
    for key in TEXT_KEYS:
        if isinstance(overrides.get(key), Mapping):
            yield from levels(overrides[key])


def apply_dict(config: Any, overrides: Mapping[str, Any]) -> None:
    """At the top level new scaling replaces the old. Below it the two merge, as in vLLM."""
    section = _parsed.language_parts(config)[-1]
    before = ropes = _parsed.read(section)
    stated: dict[str, Any] = {}
    for depth, named in enumerate(levels(overrides)):
        if set(named) & set(ROPE_KEYS):
            ropes = _overridden(section, ropes, named, None if depth else _own(config))
        stated.update({key: named[key] for key in (LENGTH, TRAINED) if named.get(key)})
    _write(config, before, ropes, stated)


def apply_function(config: Any, function: Function) -> tuple[Any, bool]:
    """Its result, and whether it changed the rope.

    A dict that it edits is taken at its word. One that it assigns is an override like any other.
    """
    parts = _parsed.language_parts(config)
    if config.architectures == [""]:  # vLLM's throwaway, on which it only tries the function
        return function(config), False
    before = _parsed.read(parts[-1])
    watched = (*ROPE_KEYS, *LOCAL_THETA, LENGTH, TRAINED)
    held = [{key: each for key, each in vars(part).items() if key in watched} for part in parts]
    was = copy.deepcopy(held)
    result = function(config)
    if type(result) is not type(config) or len(now := _parsed.language_parts(result)) != len(parts):
        return result, False
    ropes, stated, is_changed = before, {}, False
    for part, objects, old in zip(now, held, was):
        changed = _differences(old, vars(part))
        stated.update({key: changed[key] for key in (LENGTH, TRAINED) if changed.get(key)})
        if set(changed) & set(ROPE_KEYS):
            is_changed, kept = True, _own(result)
            for key in {OLD, NEW} & set(changed):
                if key in objects and changed[key] is objects[key]:
                    changed[key], kept = _edited(old[key], changed[key], kept)
                else:
                    changed[key] = _as_assigned(changed[key])
            ropes = _overridden(now[-1], ropes, changed, kept)
    if is_changed:
        for name in LOCAL_THETA if LOCAL in ropes else ():
            if (theta := vars(now[-1]).get(name)) != was[-1].get(name) and theta:
                ropes[LOCAL][THETA] = theta
        if LENGTH in stated:  # YaRN's default for the trained length is the one from before
            vars(now[-1])[LENGTH] = was[-1].get(LENGTH)
        _write(result, before, ropes, stated)
    return result, is_changed


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A new None counts: at the top of a multimodal config, it removes the scaling below."""
    keys = (*ROPE_KEYS, LENGTH, TRAINED)
    return {k: new.get(k) for k in keys if new.get(k) != old.get(k) or (k in new and k not in old)}


def _edited(old: Any, new: Any, kept: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """The dict that is meant, and which of the model's own settings it did not take out."""
    if "type" in new and new["type"] != old.get("type"):
        is_renamed = new.get("rope_type") == old.get("rope_type")
        new = {**new, "rope_type": new["type"]} if is_renamed else new
    return new, tuple(key for key in kept if key in new or key not in old or key == THETA)


def _as_assigned(given: Any) -> Any:
    """Transformers 5 gives a dict that names no type the default one, as it is assigned."""
    if (
        isinstance(given, dict)
        and given.get("rope_type") == "default"
        and given.get("factor", 1) != 1
    ):
        return {key: value for key, value in given.items() if key != "rope_type"}
    return given


def _own(config: Any) -> tuple[str, ...]:
    """With no tower, sections change nothing, and some of vLLM's text models refuse them."""
    if any(vars(config).get(key) is not None for key in _TOWERS):
        return OWN
    return tuple(key for key in OWN if key not in SECTIONS)


def _overridden(
    section: Any, before: Ropes, named: Mapping[str, Any], kept: tuple[str, ...] | None
) -> Ropes:
    if not all(isinstance(named.get(key) or {}, Mapping) for key in (OLD, NEW)):
        raise CannotHonour("is not a JSON object")
    if type(named.get(THETA)) in (str, bool):
        raise CannotHonour("has a rope_theta that is not a number")
    has_rope = re.search(r"(rope|rotary)\w*': ", str(section.to_dict()))
    given = _settings.split(named.get(OLD) or named.get(NEW))
    # Remote code may read settings that its published config leaves to their defaults.
    if not has_rope and type(section).__module__.startswith("transformers.models."):
        if given or _settings.beside(named):
            raise CannotHonour(f"is for a model of type {section.model_type}, which has no rope")
        return before
    ropes = _settings.overridden(before, named, kept)
    if unknown := set(ropes) - {*before, *(getattr(section, "layer_types", None) or ())}:
        raise CannotHonour(f"names {min(unknown)}, and this model has no such layer type")
    for layer, change in given.items():
        is_scaled = _settings.scaling_of(ropes.get(layer) or ropes[_settings.main_layer(ropes)])
        if change.get("factor", 1) != 1 and not ("rope_type" in change or is_scaled):
            raise CannotHonour('has a factor but no rope_type, such as "rope_type": "yarn"')
    for each in ropes.values():  # vLLM would multiply the length by it, and scale nothing
        if not _settings.scaling_of(each):
            each.pop("factor", None)
    return ropes


def _write(config: Any, before: Ropes, ropes: Ropes, stated: Mapping[str, Any]) -> None:
    section = _parsed.language_parts(config)[-1]
    if TRAINED in stated:
        vars(section)[TRAINED] = stated[TRAINED]
        for layer, each in ropes.items():
            if TRAINED in each and each[TRAINED] == before.get(layer, {}).get(TRAINED):
                each[TRAINED] = stated[TRAINED]
    ropes = _parsed.completed(section, ropes)  # before the length changes
    _parsed.write(config, ropes)
    if length := stated.get(LENGTH) or _implied_length(section, ropes, before):
        for part in _parsed.language_parts(config):
            if part is section or LENGTH in vars(part):
                setattr(part, LENGTH, length)  # which some classes keep under another name


def _implied_length(section: Any, ropes: Ropes, before: Ropes) -> int | None:
    """Where vLLM would not work it out by itself. It never takes away what is configured."""
    main = _settings.main_layer(ropes)
    scaling = _settings.scaling_of(ropes[main])
    if scaling.get("rope_type") != "yarn" or scaling == _settings.scaling_of(before.get(main, {})):
        return None
    if TRAINED in scaling and (
        features.length_ignores_yarn_factor() or "gemma3" in section.model_type
    ):
        return max(int(scaling[TRAINED] * scaling["factor"]), getattr(section, LENGTH, None) or 0)
    return None
