"""Mends a config that transformers 5 has saved, for transformers 4's own models."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.config import _mending, _parsed
from rope_shim.patches.config._settings import BESIDE, LOCAL_THETA, NEW, OLD, TEXT_KEYS, TRAINED

_ROPE_KEYS = {OLD, TRAINED, *LOCAL_THETA, *(name for names in BESIDE.values() for name in names)}


def mend_configs(target: Target, reading: ContextVar[bool]) -> None:
    """Those that are parsed while `reading` is set. The rest of the process keeps its own."""
    configs = importlib.import_module("transformers.configuration_utils")

    @target.in_module(configs).wrap("PretrainedConfig.from_dict")
    def mended(original: Function, cls: Any, config_dict: Any, **kwargs: Any) -> Any:
        if not (reading.get() and _mending.language_part(config_dict).get(NEW)):
            return original(cls, config_dict, **kwargs)
        document = copy.deepcopy(config_dict)  # the constructor changes it
        result = original(cls, config_dict, **kwargs)
        config = result[0] if isinstance(result, tuple) else result
        with tolerated(target.patch_id, "read the config's rope settings"):
            given = _overrides(config, kwargs)
            _mending.mend(target, config, document)
            for section in _parsed.language_parts(config):
                _spell_as_4_does(section)
            for section, key, value in given:
                setattr(section, key, value)
        return result


def _overrides(section: Any, given: Any) -> list[tuple[Any, str, Any]]:
    """What the caller has set, which beats the file. None is a value too."""
    settings = given if isinstance(given, Mapping) else vars(given)
    own = [(section, k, settings[k]) for k in _ROPE_KEYS & set(settings) if hasattr(section, k)]
    inner = [key for key in TEXT_KEYS if settings.get(key) and hasattr(section, key)]
    return own + [each for k in inner for each in _overrides(getattr(section, k), settings[k])]


def _spell_as_4_does(section: Any) -> None:
    """So that the config can be changed, saved, and read again with no shim."""
    if not type(section).__module__.startswith("transformers_modules"):  # remote code may read it
        vars(section).pop(NEW, None)
    scaling = vars(section).get(OLD) or {}
    length = vars(section).get("max_position_embeddings")
    if scaling.get("rope_type") == "yarn" and scaling.get(TRAINED) == length:
        del scaling[TRAINED]  # 4.51 to 4.55 would take the two lengths' ratio for the factor
    if section.model_type == "phi3" and "type" in scaling:  # its class allows three keys
        for key in ("rope_type", TRAINED):
            scaling.pop(key, None)
