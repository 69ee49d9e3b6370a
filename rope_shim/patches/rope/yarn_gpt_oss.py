"""Passes on the YaRN settings that gpt-oss leaves out when it builds its own rope dict."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from rope_shim.compat.get_rope import Call, cached_ropes, holding, on_get_rope, private_cache
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, in_vllm
from rope_shim.rotary import scaling

LEFT_OUT = ("truncate", "attention_factor", "mscale", "mscale_all_dim")

_configured: ContextVar[Mapping[str, Any] | None] = ContextVar("gpt-oss settings", default=None)


def apply(target: Target) -> None:
    @target.wrap("OAIAttention.__init__")
    def note_settings(original: Function, *args: Any, **kwargs: Any) -> None:
        config = arguments(original, *args, **kwargs)["config"]
        settings = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None)
        with holding(_configured, settings):
            original(*args, **kwargs)

    on_get_rope(target, _amend)


def _amend(call: Call) -> None:
    settings = _configured.get() or {}
    if given := {name: settings[name] for name in LEFT_OUT if settings.get(name) is not None}:
        before = _effect(call)
        call.amend(given)
        if _effect(call) != before:
            call.acted(changes_keys=True)


def _effect(call: Call) -> tuple[bool, float]:
    return call.spec.get("truncate", True), scaling.configured_gain(call.spec)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import constructors

    # Whether `get_rope` then honours a setting is for other patches, so this reads its cache key.
    more = {"truncate": False, "attention_factor": 0.9}
    with private_cache():
        constructors.gpt_oss_rope(**more)
        (key,) = cached_ropes()
    received = dict(next(part for part in key if isinstance(part, tuple)))
    if missing := [name for name, value in more.items() if received.get(name) != value]:
        return Finding.check(False, f"the model leaves out {' and '.join(missing)}")
    return Finding.check(True, "the config's settings reach get_rope")
