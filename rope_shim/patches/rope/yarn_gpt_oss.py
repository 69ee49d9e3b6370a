"""Passes on the YaRN settings that gpt-oss leaves out when it builds its own rope dict."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.rotary import scaling
from rope_shim.rotary.spec import TRAINED, RopeSpec

LEFT_OUT = ("truncate", "attention_factor", "mscale", "mscale_all_dim")
# The constructor raises without these. The first two have a default; the others are then unused.
_ASKED_FOR = {"beta_fast": 32.0, "beta_slow": 1.0, "factor": 1.0, TRAINED: 1}

_configured: ContextVar[Mapping[str, Any] | None] = ContextVar("gpt-oss settings", default=None)


def apply(target: Target) -> None:
    @target.wrap("OAIAttention.__init__")
    def note_settings(original: Function, *args: Any, **kwargs: Any) -> None:
        given = arguments(original, *args, **kwargs)
        key = "rope_parameters" if features.config_has_rope_parameters() else "rope_scaling"
        settings = getattr(given["config"], key, None) or {}
        if not set(_ASKED_FOR) <= set(settings):
            given["config"] = copy.copy(given["config"])
            setattr(given["config"], key, {**_ASKED_FOR, **settings})
            target.acted(changes_keys=True)
        with holding(_configured, settings):
            original(**given)

    on_get_rope(target, _amend, Phase.MODEL)


def _amend(call: Call) -> None:
    if (settings := _configured.get()) is None:
        return
    if settings.get("rope_type", "default") != "yarn":
        call.set_scaling({key: each for key, each in settings.items() if key != "rope_theta"})
    elif given := {name: settings[name] for name in LEFT_OUT if settings.get(name) is not None}:
        due = replace(call.spec, settings={**call.spec.settings, **given})
        if _effect(due) != _effect(call.spec):
            call.amend(given)


def _effect(spec: RopeSpec) -> tuple[bool, float]:
    return spec.get("truncate", True), scaling.configured_gain(spec)
