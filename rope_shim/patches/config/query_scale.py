"""Puts `llama_4_scaling_beta` where vLLM's models look for it, as Mistral's own format does."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed, _settings
from rope_shim.patches.config._settings import ALL, NEW, TRAINED

BETA = "llama_4_scaling_beta"


def apply(target: Target) -> None:
    @target.wrap("get_config")
    def with_query_scale(original: Function, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        text = _parsed.language_parts(config)[-1]
        settings = _settings.split(getattr(text, NEW, None)).get(ALL, {})
        is_set = settings.get(BETA) and settings.get(TRAINED)
        if is_set and getattr(text, "llama_4_scaling", None) is None:
            text.llama_4_scaling = {"beta": settings[BETA], TRAINED: settings[TRAINED]}
            what = "queries scaled by position"
            target.acted(changes_keys=True, what=what, values=text.llama_4_scaling)
        return config
