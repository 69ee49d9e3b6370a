"""Uses LongRoPE's long factors past the trained length.

A twin of the rope holds the long table. Both are built up front, so that crossing the trained
length frees no table that a captured HPU graph still reads.
"""

from __future__ import annotations

import copy
from typing import Any

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    _patch(target, "GaudiRotaryEmbedding")


def apply_to_llama(target: Target) -> None:
    _patch(target, "GaudiLlamaRotaryEmbedding")


def _patch(target: Target, rope_class: str) -> None:
    @target.wrap(f"{rope_class}.__init__")
    def with_twin(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        if rope.rope_type != "longrope":
            return
        config, length = rope.config, rope.max_seq_len_cached
        device, dtype = rope.inv_freq.device, rope._cos_cached.dtype
        rope._trained_length = getattr(config, "original_max_position_embeddings", length)
        rope._set_cos_sin_cache(rope._trained_length, device, dtype)

        twin = copy.deepcopy(rope, {id(config): config})
        long_freqs, _ = rope.rope_init_fn(config, device, seq_len=rope._trained_length + 1)
        twin.inv_freq = twin.original_inv_freq = long_freqs
        twin._set_cos_sin_cache(length, device, dtype)
        rope._long_twin = twin
        target.acted(changes_keys=True)

    @target.wrap(f"{rope_class}.forward")
    def by_length(original: Function, rope: Any, x: Any, seq_len: Any = None) -> Any:
        if hasattr(rope, "_long_twin") and seq_len > rope._trained_length:
            rope = rope._long_twin
        return original(rope, x, seq_len)
