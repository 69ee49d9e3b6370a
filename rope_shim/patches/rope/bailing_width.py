"""Gives Ling's attention the rotary width that its config sets.

The constructor takes the width from `rotary_dim` and then overwrites `partial_rotary_factor`
with it, so the patch fills in `rotary_dim` first.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target

SHARE = "partial_rotary_factor"


def apply(target: Target) -> None:
    reads_top_level = features.bailing_reads_top_level_width(target.module)

    @target.wrap("BailingAttention.__init__")
    def fill_in_width(original: Function, *args: Any, **kwargs: Any) -> None:
        config = arguments(original, *args, **kwargs)["config"]
        if getattr(config, "rotary_dim", None) is None:
            share = getattr(config, SHARE, None) or config.rope_parameters.get(SHARE) or 1
            head_size = config.head_dim or config.hidden_size // config.num_attention_heads
            config.rotary_dim = int(head_size * share)
            if share != (getattr(config, SHARE, 1) if reads_top_level else 1):
                target.acted(changes_keys=True)
        original(*args, **kwargs)
