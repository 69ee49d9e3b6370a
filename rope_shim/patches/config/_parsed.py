"""Reads and writes the rope settings of a parsed config, where this install's models look."""

from __future__ import annotations

from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features, serving
from rope_shim.patches.config import _settings
from rope_shim.patches.config._settings import (
    ALL,
    BESIDE,
    GLOBAL,
    LOCAL,
    LOCAL_THETA,
    NEW,
    OLD,
    PLAIN,
    TEXT_KEYS,
    THETA,
    TRAINED,
    Ropes,
)

# Set while a config is read a second time, to learn what vLLM alone would have made of it.
as_stock: ContextVar[bool] = ContextVar("reading as stock vLLM", default=False)


def language_parts(config: Any) -> list[Any]:
    """From the whole config down to its language model's."""
    inner = (vars(config).get(key) for key in TEXT_KEYS)
    below = next((each for each in inner if hasattr(each, "to_dict")), None)
    return [config, *(language_parts(below) if below else ())]


def read(section: Any) -> Ropes:
    """What the model will get, once vLLM has done its own tidying."""
    attributes = vars(section)
    old, outer = _settings.split(attributes.get(OLD)), _settings.beside(attributes)
    is_read = features.config_has_rope_parameters() or features.transformers_has_rope_parameters()
    new = _settings.split(attributes.get(NEW)) if is_read else {}
    is_new = features.transformers_has_rope_parameters() and features.config_has_rope_parameters()
    if is_new or is_nested_too_soon(section):
        ropes = {layer: {**outer, **each} for layer, each in (new or {ALL: {}}).items()}
    else:
        ropes = {layer: {**each, **outer} for layer, each in (old or new or {ALL: {}}).items()}
    local = next((attributes[name] for name in LOCAL_THETA if attributes.get(name)), None)
    if local and ALL in ropes:
        ropes = {GLOBAL: ropes[ALL], LOCAL: {THETA: local}}
    return {layer: {"rope_type": "default", **each} for layer, each in ropes.items()}


def predates_layer_types(section: Any) -> bool:
    """Whether, beside transformers 4, its models tell their layers apart by themselves."""
    return section.model_type == "olmo3" or any(name in vars(section) for name in LOCAL_THETA)


def is_nested_too_soon(section: Any) -> bool:
    """Beside transformers 4, vLLM fails on such a model's settings if they are by layer type."""
    if features.transformers_has_rope_parameters() or not features.config_has_rope_parameters():
        return False
    new = _settings.split(vars(section).get(NEW))
    is_by_layer = bool(new) and ALL not in new and not vars(section).get(OLD)
    return is_by_layer and predates_layer_types(section)


def completed(section: Any, ropes: Ropes) -> Ropes:
    lengths = (getattr(section, name, None) for name in ("max_position_embeddings", TRAINED))
    length, trained = (each if isinstance(each, int) else None for each in lengths)
    return {layer: _settings.completed(each, length, trained) for layer, each in ropes.items()}


def write(config: Any, ropes: Ropes) -> None:
    """To the language model's config, and to any copy of its settings that lies above it."""
    *outer, text = language_parts(config)
    with_settings = (each for each in outer if {OLD, NEW, THETA} & set(vars(each)))
    # Beside transformers 5, other settings up there belong to an audio model's own rope.
    is_old = not features.transformers_has_rope_parameters()
    for section in (*(each for each in with_settings if is_old or read(each) == read(text)), text):
        _write(section, ropes)
    is_plain = not _settings.scaling_of(ropes[_settings.main_layer(ropes)])
    if features.predates_its_transformers() and is_plain and _has_vllms_latents(config, text):
        vars(text)[NEW] = None  # it takes any settings at all for YaRN's


def _has_vllms_latents(config: Any, text: Any) -> bool:
    is_latent = bool(vars(text).get("qk_rope_head_dim"))
    return is_latent and not serving.is_left_to_transformers(SimpleNamespace(hf_config=config))


def _write(section: Any, ropes: Ropes) -> None:
    main, attributes = ropes[_settings.main_layer(ropes)], vars(section)
    is_old = not features.transformers_has_rope_parameters()
    is_old = is_old and (ALL in ropes or predates_layer_types(section))
    outer = ropes.get(PLAIN, main)
    for key, names in BESIDE.items():
        present = [name for name in names if type(attributes.get(name)) in (int, float)]
        for name in (present or names[:is_old]) if key in outer else ():
            attributes[name] = outer[key]
    if TRAINED in main and attributes.get(TRAINED):
        attributes[TRAINED] = main[TRAINED]
    if features.predates_its_transformers():
        _write_for_old_models(section, ropes)
        return
    if not is_old:
        attributes[NEW] = dict(main) if ALL in ropes else {k: dict(v) for k, v in ropes.items()}
        return
    for name in LOCAL_THETA:
        if name in attributes and THETA in ropes.get(LOCAL, ()):
            attributes[name] = ropes[LOCAL][THETA]
    scaling = {key: value for key, value in main.items() if key not in BESIDE}
    # Remote code asks for `type`.
    scaling = {**scaling, "type": main["rope_type"]} if len(scaling) > 1 else {}
    attributes[OLD] = scaling or None
    if features.config_has_rope_parameters():
        attributes[NEW] = {**scaling, **main}


def _write_for_old_models(section: Any, ropes: Ropes) -> None:
    """Their `rope_scaling` is now another name for `rope_parameters`. The rest must lie beside."""
    main, attributes = ropes[_settings.main_layer(ropes)], vars(section)
    # Only transformers' own models take away the other names that a setting had.
    homes = (each.__module__ for each in type(section).mro())
    has_lost_names = any(each.startswith("transformers.models.") for each in homes)
    for key in BESIDE.keys() & main.keys():
        attributes.update(dict.fromkeys(BESIDE[key] if has_lost_names else [key], main[key]))
    if THETA in ropes.get(LOCAL, ()):
        attributes.update(dict.fromkeys(LOCAL_THETA, ropes[LOCAL][THETA]))
    attributes[NEW] = dict(main)
