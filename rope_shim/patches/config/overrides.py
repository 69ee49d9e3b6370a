"""Applies the rope settings among `--hf-overrides` as the user meant them."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features, serving
from rope_shim.compat.context import holding
from rope_shim.compat.signatures import arguments
from rope_shim.core.errors import Refusal, printable
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _overriding, _parsed, _settings
from rope_shim.patches.config._overriding import LENGTH, ROPE_KEYS
from rope_shim.patches.config._settings import NEW, OLD, TEXT_KEYS, THETA, TRAINED, Ropes
from rope_shim.rotary.changes import changes

_FLAGS = (OLD, THETA)  # `--rope-scaling` and `--rope-theta`, before 0.11.1


@dataclass
class _Held:
    """Rope overrides that vLLM is not shown until it has read the config."""

    overrides: Any  # a dict or a function
    fields: dict[str, Any]  # the model config's
    given: dict[str, Any]  # what those were


_held: ContextVar[_Held | None] = ContextVar("rope overrides", default=None)


def apply(target: Target) -> None:
    """vLLM gets the other overrides, and these are applied to the config that it has read."""

    def in_constructor(original: Function, *args: Any, **kwargs: Any) -> None:
        given = arguments(original, *args, **kwargs)
        with _holding_back(given):
            original(**given)
        if hasattr(given["self"], "hf_overrides"):
            given["self"].hf_overrides = given["hf_overrides"] or {}

    def in_dataclass(original: Function, model_config: Any, *args: Any, **kwargs: Any) -> None:
        with _holding_back(vars(model_config)):
            original(model_config, *args, **kwargs)

    if hasattr(target.module.ModelConfig, "__post_init__"):
        target.wrap("ModelConfig.__post_init__")(in_dataclass)
    else:
        target.wrap("ModelConfig.__init__")(in_constructor)

    @target.wrap("get_config")
    def overridden(original: Function, *args: Any, **kwargs: Any) -> Any:
        if (held := _held.get()) is None:
            return original(*args, **kwargs)
        _held.set(None)  # the constructor may go on to read another model's config
        held.fields.update(held.given)  # and some models look there for whether there are any
        return _read(target, held, lambda **more: original(*args, **{**kwargs, **more}), kwargs)


@contextmanager
def _holding_back(fields: dict[str, Any]) -> Iterator[None]:
    overrides, rest = _divided(fields)
    given = {key: fields[key] for key in rest}
    fields.update(rest)
    try:
        with holding(_held, _Held(overrides, fields, given) if overrides else None):
            yield
    finally:
        fields.update(given)


def _divided(fields: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The rope overrides, and the constructor's arguments with those taken out."""
    overrides = fields.get("hf_overrides") or {}
    if callable(overrides):
        return overrides, {"hf_overrides": {}}
    if not isinstance(overrides, Mapping):
        return None, {}
    flags = {key: fields[key] for key in _FLAGS if fields.get(key)}
    held, rest = _taken_from({**overrides, **flags})
    if not any(set(level) & set(ROPE_KEYS) for level in _overriding.levels(held)):
        return None, {}
    return held, {"hf_overrides": rest, **dict.fromkeys(flags)}


def _taken_from(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    held, rest = {}, {}
    for key, value in overrides.items():
        if key in TEXT_KEYS and isinstance(value, Mapping):
            held[key], others = _taken_from(value)
            rest.update({key: others} if others or not held[key] else {})
        # A list has a value for each layer, and is the model's to read.
        elif key in (*ROPE_KEYS, LENGTH, TRAINED) and (
            key in (OLD, NEW) or type(value) is not list
        ):
            held[key] = value
        else:
            rest[key] = value
    return held, rest


def _read(target: Target, held: _Held, read: Function, kwargs: Mapping[str, Any]) -> Any:
    """Reads the config both ways, to learn whether the shim has made any difference to it."""
    try:
        with target.acts.set_aside() as acts:
            config, is_changed = _as_meant(held.overrides, read, kwargs)
    except _overriding.CannotHonour as cause:
        if "draft" in (held.fields.get("runner"), held.fields.get("task")):
            return _as_vllm_would(held.overrides, read, kwargs)  # it may be meant for the target
        said = f"the rope override {printable(str(cause))}. Correct it, or leave it out"
        raise Refusal(f"rope-shim: {said}") from None
    if not (is_changed or acts):
        return config
    impl = held.fields.get("model_impl")
    ours = _found(config, impl)
    with target.acts.set_aside() as others, holding(_parsed.as_stock, True):
        try:
            stock = _found(_as_vllm_would(held.overrides, read, kwargs), impl)
        except Exception:  # then the patch has certainly acted
            stock = None
    if stock and stock[0] == ours[0]:  # the user's override has mended the file's spelling too
        acts = others
    target.acts.record(acts)
    if is_changed and stock != ours:
        what = _settings.described(stock[0][0], ours[0][0]) if stock else ["the override applied"]
        if stock and stock[1] != ours[1]:
            what += changes({LENGTH: stock[1]}, {LENGTH: ours[1]})
        target.acted(changes_keys=not stock or stock[0] != ours[0], what=what, values=ours[0])
    return config


def _as_meant(overrides: Any, read: Function, kwargs: Mapping[str, Any]) -> tuple[Any, bool]:
    """The config, and whether the overrides bear on its rope."""
    if not callable(overrides):
        _overriding.apply_dict(config := read(), overrides)
        return config, True
    changed = []

    # A function and no `partial`: transformers deep-copies what it is passed.
    def function(config: Any) -> Any:
        config, is_changed = _overriding.apply_function(config, overrides)
        changed.append(is_changed)
        return config

    return _as_vllm_would(function, read, kwargs), any(changed)


def _as_vllm_would(overrides: Any, read: Function, kwargs: Mapping[str, Any]) -> Any:
    """It applies them as it reads from 0.10, and from 0.11.1 a dict among them only afterwards."""
    if callable(overrides):
        return read(hf_overrides_fn=overrides) if "hf_overrides_fn" in kwargs else overrides(read())
    overrides = copy.deepcopy(overrides)
    if "hf_overrides_kw" not in kwargs:
        (config := read()).update(overrides)
        return config
    merges = features.merges_nested_overrides()
    late = {key: each for key, each in overrides.items() if merges and isinstance(each, dict)}
    early = {key: each for key, each in overrides.items() if key not in late}
    config = read(hf_overrides_kw={**(kwargs["hf_overrides_kw"] or {}), **early})
    for key, value in late.items():
        if key in TEXT_KEYS and hasattr(config, key):
            _merge(getattr(config, key), value)
        else:
            setattr(config, key, value)
    return config


def _merge(section: Any, overrides: Mapping[str, Any]) -> None:
    for key, value in overrides.items():
        old = section.get(key) if isinstance(section, dict) else getattr(section, key, None)
        if isinstance(value, dict) and old is not None:
            _merge(old, value)
        elif isinstance(section, dict):
            section[key] = value
        else:
            setattr(section, key, value)


def _found(config: Any, model_impl: Any) -> tuple[list[Ropes], Any]:
    """The settings that the model's constructor may find, and its length."""
    section = _parsed.language_parts(config)[-1]
    views = [_parsed.read(section)]
    if features.config_has_rope_parameters():
        new = _settings.split(getattr(section, NEW, None)) or {_settings.ALL: {}}
        model = SimpleNamespace(hf_config=config, model_impl=model_impl)
        views = [new, *views] if serving.is_left_to_transformers(model) else [new]
    return list(map(_settings.effect, views)), getattr(section, LENGTH, None)
