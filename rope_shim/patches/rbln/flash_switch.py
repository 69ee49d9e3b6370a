"""Turns eager attention with a partition length into flash attention, as 0.7.4 does."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.rbln import _warnings


def apply(target: Target) -> None:
    @target.wrap("validate_attention_method")
    def switching(original: Function, *args: Any, **kwargs: Any) -> Any:
        given = arguments(original, *args, **kwargs)
        if given["rbln_attn_impl"] == "eager" and given["rbln_kvcache_partition_len"] is not None:
            _warnings.warn_once("using flash_attn instead of eager, as a partition length is given")
            given["rbln_attn_impl"] = "flash_attn"
            target.acted(changes_keys=False)
        return original(**given)
