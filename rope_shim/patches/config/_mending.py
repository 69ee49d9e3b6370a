"""Gives a parsed config the rope settings that its file holds, whichever transformers wrote it."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from rope_shim.compat import features
from rope_shim.core.swaps import Target
from rope_shim.patches.config import _parsed, _settings
from rope_shim.patches.config._settings import (
    ALL,
    BESIDE,
    LOCAL,
    NEW,
    OLD,
    OWN,
    SHARE,
    TEXT_KEYS,
    THETA,
    TRAINED,
    Ropes,
)


def _is_overruled(section: Any, ropes: Ropes) -> bool:
    """Early in transformers 5, vLLM's tidying puts a class's default width over the file's."""
    share = ropes.get(ALL, {}).get(SHARE)
    if not share or vars(section).get(SHARE) in (None, share) or not vars(section).get(NEW):
        return False
    tidied = copy.deepcopy(section)
    getattr(tidied, "standardize_rope_params", bool)()
    return bool(vars(tidied)[NEW].get(SHARE, share) != share)


def language_part(section: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = next((section[key] for key in TEXT_KEYS if isinstance(section.get(key), dict)), None)
    return language_part(inner) if inner else section


def mend(target: Target, config: Any, document: Mapping[str, Any]) -> None:
    section, text = _parsed.language_parts(config)[-1], language_part(document)
    is_stale = _is_stale(section, text, str(document.get("transformers_version")))
    if is_stale:
        text = {key: value for key, value in text.items() if key != NEW}
    meant, clashes = _settings.written(text)
    got = _parsed.read(section)
    was_read = features.transformers_has_rope_parameters() or not text.get(NEW)
    if is_stale:
        vars(section).pop(NEW, None)
        right = _replaced(_parsed.read(section), meant, section)
    elif was_read:
        right = _restored(got, meant, section.model_type)
    else:
        right = _replaced(got, meant, section)
    # vLLM takes LongRoPE's trained length from beside the settings, but YaRN's from nowhere.
    is_incomplete = any(
        each["rope_type"] == "yarn" and not {"factor", TRAINED} <= set(each)
        for each in got.values()
    )
    is_same = _settings.effect(right) == _settings.effect(got)
    is_out_of_sight = features.predates_its_transformers() and bool(vars(section).get(NEW))
    is_misplaced = is_out_of_sight or _parsed.is_nested_too_soon(section)
    is_misplaced = is_misplaced or _is_overruled(section, right)
    has_acted = not is_same or is_incomplete or is_misplaced
    if has_acted or is_stale:
        _parsed.write(config, right := _parsed.completed(section, right))
    if not has_acted:
        return
    what = _settings.described(got, right)
    what += ["settings that this vLLM would not find beside transformers 5"] * is_out_of_sight
    what += [f"the file's two spellings disagree on {' and '.join(clashes)}"] if clashes else []
    target.acted(changes_keys=True, what=what, values=_settings.effect(right))


def mend_tower(target: Target, config: Any, document: Mapping[str, Any]) -> None:
    """A vision tower has a theta of its own, and no scaling."""
    tower, written = vars(config).get("vision_config"), document.get("vision_config")
    if not hasattr(tower, "to_dict") or not isinstance(written, Mapping):
        return
    attributes = vars(tower)
    settings = attributes.get(NEW) or {}
    has_theta = type(theta := settings.get(THETA)) in (int, float)
    if features.transformers_has_rope_parameters():
        # Later releases of transformers have renamed its one kind of rope.
        is_renamed = tower.model_type == "pixtral" and settings.get("rope_type") == "axial"
        if is_renamed and getattr(tower, "default_rope_type", None) != "axial":
            settings["rope_type"] = "default"
            target.acted(changes_keys=False)
        if has_theta and features.predates_its_transformers():
            attributes.setdefault(THETA, theta)
    elif has_theta and THETA not in written and attributes.get(THETA, theta) != theta:
        attributes[THETA] = theta
        target.acted(changes_keys=True, what=f"the vision tower's theta to {theta:g}", values=theta)


def _is_stale(section: Any, text: Mapping[str, Any], saved_by: str) -> bool:
    """Whether transformers 4 was given another theta or width, and so trained with that.

    It carries `rope_parameters` along unread, and fills in its class's defaults beside it. Those
    were nobody's choice. Beside transformers 5, a hand may have added `rope_parameters` since.
    """
    if features.transformers_has_rope_parameters() or not saved_by.startswith("4."):
        return False
    new = _settings.split(text.get(NEW))
    inner = new[_settings.main_layer(new)] if new else {}
    defaults = inspect.signature(type(section).__init__).parameters
    return any(
        text.get(name) not in (None, inner[key], defaults[name].default)
        for key, names in BESIDE.items()
        for name in names
        if key in inner and name in defaults
    )


def _restored(got: Ropes, meant: Ropes, model_type: str) -> Ropes:
    """A config class may rename and regroup as it likes. Only what it lost is put back."""
    if ALL in meant and ALL not in got:  # the class has told the layer types apart
        flat, main = meant[ALL], _settings.main_layer(got)
        shared = {THETA: flat[THETA]} if model_type == "olmo3" and THETA in flat else {}
        meant = {main: flat if main == _settings.GLOBAL else {}, LOCAL: shared}
    right = {}
    for layer, settings in got.items():
        said = meant.get(layer, {})
        lost = {key: said[key] for key in OWN if key in said}
        if not _settings.scaling_of(settings):
            lost.update(_settings.scaling_of(said))
        right[layer] = {**settings, **lost}
    return right


def _replaced(got: Ropes, meant: Ropes, section: Any) -> Ropes:
    """Transformers 4 skips `rope_parameters`, so whatever differs is the class's default."""
    if ALL in meant:
        return _settings.overridden(got, {OLD: {"rope_type": "default", **meant[ALL]}})
    if not _parsed.predates_layer_types(section) or _settings.GLOBAL not in meant:
        return got
    return _settings.overridden(got, {OLD: meant[_settings.GLOBAL] if ALL in got else meant})
