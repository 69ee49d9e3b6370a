"""Gives a parsed config the rope settings that its file holds, whichever transformers wrote it."""

from __future__ import annotations

import copy
import inspect
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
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

_LENGTHS = ("max_position_embeddings", TRAINED)


def mend_configs(target: Target, base_class: str, reading: ContextVar[bool]) -> None:
    """Those that are parsed while `reading` is set. The rest of the process keeps its own."""

    @target.wrap(f"{base_class}.from_dict")
    def mended(original: Function, cls: Any, config_dict: Any, **kwargs: Any) -> Any:
        if not reading.get():
            return original(cls, config_dict, **kwargs)
        if _make_lengths_whole(config_dict):
            target.acted(changes_keys=False)
        if cls.__module__.startswith("vllm.") and _flatten_olmo3(config_dict):
            target.acted(changes_keys=True, what="settings by layer type, which its class lacks")
        if _drop_modernberts_layer_types(config_dict):
            target.acted(changes_keys=False)
        document = copy.deepcopy(config_dict)  # the constructor changes it
        with holding(reading, False):  # a part of the config may come here too
            try:
                result = original(cls, config_dict, **kwargs)
            except (AttributeError, KeyError, ValueError) as error:
                # Some classes refuse `type`, or any scaling newer than themselves.
                steps = (frame.name for frame in traceback.extract_tb(error.__traceback__))
                if not any("rope" in each for each in (str(error), *steps)):
                    raise
                result = original(cls, _without_scaling(document), **kwargs)
        config = result[0] if isinstance(result, tuple) else result
        with tolerated(target.patch_id, "read the config's rope settings"):
            _mend(target, config, document)
            if document.get("architectures") and not config.architectures:
                config.architectures = document["architectures"]  # Qwen2-VL's, in 4.57
        return result


def _make_lengths_whole(section: dict[str, Any]) -> bool:
    """LlamaFactory multiplies a length by a float, and transformers 5 refuses the product."""
    floats = [key for key in _LENGTHS if type(section.get(key)) is float]
    floats = [key for key in floats if section[key].is_integer()]
    section.update({key: int(section[key]) for key in floats})
    parts = [_make_lengths_whole(each) for each in section.values() if isinstance(each, dict)]
    return bool(floats) or any(parts)


def _flatten_olmo3(document: dict[str, Any]) -> bool:
    """Beside transformers 5, vLLM's own class for it loses settings that are by layer type."""
    if document.get("model_type") != "olmo3" or not features.transformers_has_rope_parameters():
        return False
    ropes = _settings.written(document)[0]
    main = ropes.get(_settings.GLOBAL, {})
    if THETA not in main or ropes.get(LOCAL, main).get(THETA) != main[THETA]:
        return False
    del document[NEW if NEW in document else OLD]
    document.update({THETA: main[THETA], OLD: dict(main)})
    return True


def _drop_modernberts_layer_types(document: dict[str, Any]) -> bool:
    """By them vLLM takes its transformers for a 5, and looks for settings by layer type."""
    if document.get("model_type") != "modernbert" or features.transformers_has_rope_parameters():
        return False
    types, period = document.get("layer_types"), document.get("global_attn_every_n_layers") or 3
    if not types or any((each == LOCAL) != bool(n % period) for n, each in enumerate(types)):
        return False
    del document["layer_types"]
    return True


def _is_overruled(section: Any, ropes: Ropes) -> bool:
    """Early in transformers 5, vLLM's tidying puts a class's default width over the file's."""
    share = ropes.get(ALL, {}).get(SHARE)
    if not share or vars(section).get(SHARE) in (None, share) or not vars(section).get(NEW):
        return False
    tidied = copy.deepcopy(section)
    getattr(tidied, "standardize_rope_params", bool)()
    return bool(vars(tidied)[NEW].get(SHARE, share) != share)


def _without_scaling(section: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_scaling(value) if key in TEXT_KEYS and value else copy.deepcopy(value)
        for key, value in section.items()
        if key not in (OLD, NEW)
    }


def _language_part(section: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = next((section[key] for key in TEXT_KEYS if isinstance(section.get(key), dict)), None)
    return _language_part(inner) if inner else section


def _mend(target: Target, config: Any, document: Mapping[str, Any]) -> None:
    section, text = _parsed.language_parts(config)[-1], _language_part(document)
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
