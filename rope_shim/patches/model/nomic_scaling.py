"""Keeps Nomic BERT's dynamic NTK from acting within the length that it was trained for.

vLLM has one table for all lengths. So the default length becomes the trained one, as in later
releases, and a server that asks for more keeps the scaling that such texts need.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import serving
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target

NOMIC = "nomic_bert"


def apply(target: Target) -> None:
    on_get_rope(target, _unscale, Phase.MODEL)


def _unscale(call: Call) -> None:
    spec = call.spec
    if spec.kind == "dynamic" and call.caller and call.caller.config.model_type == NOMIC:
        is_within = (serving.served_length() or 0) <= spec.max_position
        if is_within or spec.get("factor") is None:
            call.set_scaling({})


def apply_to_config(target: Target) -> None:
    @target.wrap("_get_and_verify_max_len")
    def trained_by_default(original: Function, *args: Any, **kwargs: Any) -> Any:
        call, length = arguments(original, *args, **kwargs), original(*args, **kwargs)
        config = call["hf_config"]
        trained = getattr(config, "max_trained_positions", length)
        if config.model_type != NOMIC or call["max_model_len"] or length <= trained:
            return length
        target.acted(changes_keys=False, what=f"max_model_len from {length:,} to {trained:,}")
        return trained
