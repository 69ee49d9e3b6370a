"""Where transformers reads the user's file otherwise than vLLM does, as a trainer then would."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from rope_shim.checking.read import spellings
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.scores import in_transformers
from rope_shim.checking.scores.miniature import Miniature
from rope_shim.checking.scores.readings import IS_OLD
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

_OVERRIDES = ("hf_overrides", "rope_scaling", "rope_theta", "max_model_len")
_DEFAULTS = {"rope_type": "default", "rope_theta": 10000, "partial_rotary_factor": 1}


def disagreements(miniature: Miniature) -> list[dict[str, Any]]:
    """What an override changes is the user's wish, and no disagreement."""
    model, length = miniature.model, miniature.served_length
    if model.is_mistrals:
        return []
    options = {key: each for key, each in model.line.options.items() if key not in _OVERRIDES}
    plain = replace(model, line=replace(model.line, options=options))
    try:
        config_class = in_transformers.model_class(model.document).config_class
        parsed = config_class.from_dict(copy.deepcopy(dict(model.document)))
        trainers = _specs(in_transformers.text_part(parsed), length)
        filed, served = (
            _specs(miniature.parse(each)[1].hf_text_config, length) for each in (plain, model)
        )
    except Exception:
        return []  # one of them does not read the file at all
    return [
        {"layers": layer, "setting": key, "transformers": theirs, "vllm": ours}
        for layer, spec in filed.items()
        for other in [trainers.get(layer) or next(iter(trainers.values()), spec)]
        if not _turn_alike(spec, other, length)
        and not _turn_alike(served.get(layer, spec), other, length)
        for key, theirs, ours in _differences(other, spec)
    ]


def _specs(text_config: Any, length: int) -> dict[str, Spec]:
    text = spellings.text_config(text_config.to_dict())
    unread = "rope_parameters" if IS_OLD else "rope_scaling"
    text = {key: each for key, each in text.items() if key != unread}
    return read_specs(text, text, length)


def _turn_alike(first: Spec, second: Spec, length: int) -> bool:
    ours, theirs = (scaling.frequencies(each, length) for each in (first, second))
    is_alike = ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-6, atol=0)
    return is_alike and abs(scaling.gain(first) - scaling.gain(second)) < 1e-6


def _differences(theirs: Spec, ours: Spec) -> Iterator[tuple[str, Any, Any]]:
    keys = {
        **_DEFAULTS,
        **({**theirs.settings, **ours.settings} if theirs.kind == ours.kind else {}),
    }
    for key in keys:
        values = [each.get(key, _DEFAULTS.get(key)) for each in (theirs, ours)]
        if values[0] != values[1]:
            yield key, values[0], values[1]
