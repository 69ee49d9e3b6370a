"""Warns where transformers picks frequencies by a sequence's length, which one table cannot do."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.rbln import _warnings


def apply(target: Target) -> None:
    @target.wrap("RotaryEmbedding.__init__")
    def warning(original: Function, rope: Any, config: Any, max_seq_len_cached: int) -> None:
        original(rope, config, max_seq_len_cached)
        settings = getattr(config, "rope_scaling", None) or {}
        rope_type = settings.get("rope_type") or settings.get("type")
        if rope_type == "longrope":
            limit = _trained_length(config)
            differing = f"sequences of up to {limit} tokens"
        elif rope_type == "dynamic":
            limit = config.max_position_embeddings
            differing = f"prompts of more than {limit} tokens"
        else:
            return
        if max_seq_len_cached > limit:
            target.acted(changes_keys=False)
            _warnings.warn_once(
                f"{rope_type} rope changes its frequencies with the length, and optimum-rbln "
                f"compiles one table, so {differing} will differ from transformers. "
                f"Export with a max_seq_len of at most {limit} to match it"
            )


def _trained_length(config: Any) -> int:
    key = "original_max_position_embeddings"
    nested = getattr(config, "rope_parameters", None) or {}  # only transformers 5 looks in there
    return int(getattr(config, key, None) or nested.get(key) or config.max_position_embeddings)
