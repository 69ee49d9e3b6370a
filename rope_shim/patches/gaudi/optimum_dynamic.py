"""Rebuilds the tables when dynamic scaling changes the frequencies, up or back down."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built


def apply(target: Target) -> None:
    _patch(target, "GaudiRotaryEmbedding")


def apply_to_llama(target: Target) -> None:
    _patch(target, "GaudiLlamaRotaryEmbedding")


def _patch(target: Target, rope_class: str) -> None:
    acts_when_built(target, rope_class, lambda rope: "dynamic" in rope.rope_type, changes_keys=True)

    @target.wrap(f"{rope_class}._dynamic_frequency_update")
    def with_tables(original: Function, rope: Any, seq_len: int, device: Any) -> None:
        before = rope.max_seq_len_cached
        original(rope, seq_len, device)
        if rope.max_seq_len_cached != before:
            rope._set_cos_sin_cache(rope.max_seq_len_cached, device, rope._cos_cached.dtype)
