"""Keys vllm-rbln's cache of exports on the rope, which is compiled into each of them."""

from __future__ import annotations

import hashlib
import json
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rope_shim.bootstrap import ENGINE
from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.core.fingerprint import labels
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _mending, _parsed, _settings
from rope_shim.patches.rbln import _warnings

_loading: ContextVar[Any] = ContextVar("the config of the model that is loaded", default=None)


def apply(target: Target) -> None:
    @target.wrap("_generate_model_path_name")
    def keyed(original: Function, vllm_config: Any) -> str:
        return _name(target, original(vllm_config), vllm_config.model_config.hf_config)


def apply_to_older(target: Target) -> None:
    """There, the function that names an export is not shown the config."""

    @target.wrap("RBLNOptimumModelBase.init_model")
    def while_loading(original: Function, model: Any) -> Any:
        with holding(_loading, model.model_config.hf_config):
            return original(model)

    @target.wrap("generate_model_path_name")
    def keyed(original: Function, *args: Any, **kwargs: Any) -> Any:
        name, config = original(*args, **kwargs), _loading.get()
        return name if config is None else _name(target, name, config)


def _name(target: Target, stock_name: str, config: Any) -> str:
    due = _settings.effect(_parsed.read(_parsed.language_parts(config)[-1]))
    cache = Path(sys.modules["vllm.envs"].VLLM_CACHE_ROOT, "compiled_models")
    # An export takes minutes, so one that is surely right is kept.
    if all(map(_is_never_corrected, due.values())) and _ropes_of(cache / stock_name) == due:
        return stock_name
    patches = labels([each for each in ENGINE.effective() if each.id.startswith("rbln.")])
    key = json.dumps([due, patches], sort_keys=True, default=str)
    name = f"{stock_name}_rope_{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    if (cache / stock_name).exists() and not (cache / name).exists():
        target.acted(changes_keys=False)
        _warnings.warn_once(
            f"the export in {cache / stock_name} may hold another rope table than this model's, "
            "so the model is exported again. The old export is left where it is"
        )
    return name


def _is_never_corrected(rope: _settings.Settings) -> bool:
    return rope.get("rope_type") in (None, "llama3") and rope[_settings.SHARE] == 1


def _ropes_of(export: Path) -> _settings.Ropes | None:
    """As an unpatched optimum-rbln read them when it made this export."""
    try:
        document = json.loads((export / "config.json").read_bytes())
    except (OSError, ValueError):
        return None
    section = dict(_mending.language_part(document))
    if not features.transformers_has_rope_parameters():
        section.pop(_settings.NEW, None)
    return _settings.effect(_settings.written(section)[0])
