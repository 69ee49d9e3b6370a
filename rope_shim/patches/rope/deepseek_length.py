"""Admits the length that `deepseek_yarn` reaches, where vLLM applies its factor a second time."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import ALL, TRAINED

_KINDS = ("deepseek_yarn", "deepseek_llama_scaling")


def apply(target: Target) -> None:
    @target.wrap("_get_and_verify_max_len")
    def scaled_once(original: Function, *args: Any, **kwargs: Any) -> Any:
        call, length = arguments(original, *args, **kwargs), original(*args, **kwargs)
        if call["max_model_len"] not in (None, -1):
            return length  # rope.served-length gives rows to a length that was asked for
        config = call["hf_config"]
        settings = _parsed.read(config).get(ALL, {})
        if settings.get("rope_type") not in _KINDS or not settings.get(TRAINED):
            return length
        scaled = int(settings[TRAINED] * settings.get("factor", 1))
        reach = max(scaled, getattr(config, "max_position_embeddings", 0))
        if length > reach:
            target.acted(changes_keys=False, what=f"max_model_len from {length:,} to {reach:,}")
        return min(length, reach)
