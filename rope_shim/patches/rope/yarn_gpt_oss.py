"""Passes on the YaRN settings that gpt-oss leaves out when it builds its own rope dict."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.releases import private_cache
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import Call, holding, on_get_rope
from rope_shim.probing import Finding

LEFT_OUT = ("truncate", "attention_factor", "mscale", "mscale_all_dim")

_configured: ContextVar[Mapping[str, Any] | None] = ContextVar("gpt-oss settings", default=None)


def apply(target: Target) -> None:
    @target.wrap("OAIAttention.__init__")
    def note_settings(original: Function, *args: Any, **kwargs: Any) -> None:
        config = releases.arguments(original, *args, **kwargs)["config"]
        settings = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None)
        with holding(_configured, settings):
            original(*args, **kwargs)

    on_get_rope(target, _amend)


def _amend(call: Call) -> None:
    settings = _configured.get() or {}
    if given := {name: settings[name] for name in LEFT_OUT if settings.get(name) is not None}:
        call.amend(given)


def example_rope(**more: Any) -> Any:
    settings = {**examples.YARN.settings, "beta_fast": 32.0, "beta_slow": 1.0, **more}
    config = SimpleNamespace(
        head_dim=64,
        hidden_size=128,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=examples.YARN.max_position,
        rope_theta=10000,
        rope_scaling=settings,
        rope_parameters={**settings, "rope_theta": 10000},
    )
    return examples.rope_of(
        testbed.model_module("gpt_oss"), "OAIAttention", config, prefix="layers.0"
    )


@testbed.vllm_context()
def probe() -> Finding:
    # Whether `get_rope` then honours a setting is for other patches, so this reads its cache key.
    more = {"truncate": False, "attention_factor": 0.9}
    with private_cache():
        example_rope(**more)
        (key,) = releases.rotary_module()._ROPE_DICT
    received = dict(next(part for part in key if isinstance(part, tuple)))
    if missing := [name for name, value in more.items() if received.get(name) != value]:
        return Finding.check(False, f"the model leaves out {' and '.join(missing)}")
    return Finding.check(True, "the config's settings reach get_rope")
