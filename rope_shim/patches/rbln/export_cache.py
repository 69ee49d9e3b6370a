"""Keys vllm-rbln's cache of exports on the rope, which is compiled into each of them."""

from __future__ import annotations

import glob
import hashlib
import json
import os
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
_CHANGE_TABLES = ("rbln.rope-settings", "rbln.yarn-original")


def apply(target: Target) -> None:
    @target.wrap("_generate_model_path_name")
    def keyed(original: Function, vllm_config: Any) -> str:
        return _name(target, original(vllm_config), vllm_config.model_config)


def apply_to_older(target: Target) -> None:
    """There, the function that names an export is not shown the config."""

    @target.wrap("RBLNOptimumModelBase.init_model")
    def while_loading(original: Function, model: Any) -> Any:
        with holding(_loading, model.model_config):
            return original(model)

    @target.wrap("generate_model_path_name")
    def keyed(original: Function, *args: Any, **kwargs: Any) -> Any:
        name, config = original(*args, **kwargs), _loading.get()
        return name if config is None else _name(target, name, config)


def _name(target: Target, stock_name: str, model_config: Any) -> str:
    cache = Path(sys.modules["vllm.envs"].VLLM_CACHE_ROOT, "compiled_models")
    due, patches = _effect(model_config.hf_config), []
    if not all(map(_is_never_corrected, due.values())):
        patches = labels([each for each in ENGINE.effective() if each.id in _CHANGE_TABLES])
    # An export takes minutes, so one that is surely right is kept.
    if not patches and _ropes_of(cache / stock_name) == due:
        return stock_name
    # Some releases export from the file and not from vLLM's config, so either may be the rope.
    parts = [stock_name, due, _without_overrides(model_config), patches]
    key = json.dumps(parts, sort_keys=True, default=str)
    stem = f"{stock_name[:240]}_rope_"  # a name may have 255 bytes
    ours = cache / f"{stem}{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    if ours.exists():
        if model_config.hf_overrides and _ropes_of(ours) != due:
            _warnings.warn_once(
                f"the export in {ours} was made without the rope in --hf-overrides, which this "
                "vllm-rbln does not pass on. Put the settings in the model's config.json"
            )
        return ours.name
    earlier = [*cache.glob(glob.escape(stock_name)), *cache.glob(f"{glob.escape(stem)}*")]
    if not earlier:
        return ours.name
    doubt = f"the export in {earlier[0]} may hold another rope table than this model's"
    if earlier[0].name == stock_name and not os.access(cache, os.W_OK):
        _warnings.warn_once(f"{doubt}. It is served all the same, since the cache is read-only")
        return stock_name
    target.acted(changes_keys=False)
    _warnings.warn_once(
        f"{doubt}, so the model is exported again. To serve the old export, which is left where "
        "it is, give its folder as the model"
    )
    return ours.name


def _effect(config: Any) -> _settings.Ropes:
    return _settings.effect(_parsed.read(_parsed.language_parts(config)[-1]))


def _without_overrides(model_config: Any) -> _settings.Ropes:
    if not model_config.hf_overrides:
        return _effect(model_config.hf_config)
    from vllm.transformers_utils.config import get_config

    source = model_config.hf_config_path or model_config.model
    return _effect(get_config(source, model_config.trust_remote_code, model_config.revision))


def _is_never_corrected(rope: _settings.Settings) -> bool:
    return rope.get("rope_type") in (None, "linear", "llama3") and rope[_settings.SHARE] == 1


def _ropes_of(export: Path) -> _settings.Ropes | None:
    """As an unpatched optimum-rbln read them when it made this export."""
    try:
        document = json.loads((export / "config.json").read_bytes())
    except (OSError, ValueError):
        return None
    section = dict(_mending.language_part(document))
    if not features.transformers_has_rope_parameters():
        section.pop(_settings.NEW, None)
    ropes = _settings.written(section)[0]
    local = next(filter(None, map(section.get, _settings.LOCAL_THETA)), None)
    if local and _settings.ALL in ropes:  # Gemma 3, beside transformers 4
        ropes = {_settings.GLOBAL: ropes[_settings.ALL], _settings.LOCAL: {_settings.THETA: local}}
    return _settings.effect(ropes)
