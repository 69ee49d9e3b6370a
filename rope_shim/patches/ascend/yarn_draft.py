"""Gives vllm-ascend's YaRN the attribute that its `forward` reads when a draft calls it."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import serving
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("AscendYaRNRotaryEmbedding.__init__")
    def with_flag(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        if not hasattr(rope, "use_mtp"):
            rope.use_mtp = getattr(serving.speculative_config(), "method", None) == "mtp"
            if serving.is_speculating():
                target.acted(changes_keys=False, rope=rope)
