"""Places YaRN's ramp by the trained context length.

MRoPE multiplies `max_position_embeddings`, usually by four, to leave room for video. YaRN then
takes that for the trained length. The long table is wanted, so only the ramp is changed.
"""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("MRotaryEmbedding.__init__")
    def remember_length(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        given = args[2] if len(args) > 2 else kwargs.get("max_position_embeddings")
        rope._trained_length = given
        original(rope, *args, **kwargs)

    @target.wrap("MRotaryEmbedding._compute_inv_freq")
    def ramp_by_trained_length(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        table_length = rope.max_position_embeddings
        rope.max_position_embeddings = getattr(rope, "_trained_length", None) or table_length
        scaled = getattr(rope, "scaling_factor", None) not in (None, 1)
        if scaled and rope.max_position_embeddings != table_length:
            what = f"YaRN's ramp placed for {rope.max_position_embeddings:,} tokens"
            target.acted(changes_keys=True, rope=rope, what=what)
        try:
            return original(rope, *args, **kwargs)
        finally:
            rope.max_position_embeddings = table_length
