"""Gives the model the rope settings that its file holds, whichever transformers wrote them."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.config import _mending, _parsed, _settings
from rope_shim.patches.config._settings import LOCAL, NEW, OLD, TEXT_KEYS, THETA, TRAINED

_LENGTHS = ("max_position_embeddings", TRAINED)
_reading: ContextVar[bool] = ContextVar("vLLM is reading a config", default=False)


def apply(target: Target) -> None:
    @target.wrap("get_config")
    def while_reading(original: Function, *args: Any, **kwargs: Any) -> Any:
        with holding(_reading, not _parsed.as_stock.get()):
            return original(*args, **kwargs)

    @target.wrap(f"{features.config_base_class(target.module)}.from_dict")
    def mended(original: Function, cls: Any, config_dict: Any, **kwargs: Any) -> Any:
        if not _reading.get():
            return original(cls, config_dict, **kwargs)
        if _make_lengths_whole(config_dict):
            target.acted(changes_keys=False)
        if cls.__module__.startswith("vllm.") and _flatten_olmo3(config_dict):
            target.acted(changes_keys=True, what="settings by layer type, which its class lacks")
        if _drop_modernberts_layer_types(config_dict):
            target.acted(changes_keys=False)
        document = copy.deepcopy(config_dict)  # the constructor changes it
        with holding(_reading, False):  # a part of the config may come here too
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
            _mending.mend(target, config, document)
            _mending.mend_tower(target, config, document)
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


def _without_scaling(section: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_scaling(value) if key in TEXT_KEYS and value else copy.deepcopy(value)
        for key, value in section.items()
        if key not in (OLD, NEW)
    }
