"""Gives a plain rope the cos and sin that vllm-ascend's latent attention reads from it."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.ascend import plain_class_names
from rope_shim.compat.serving import current_config
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap(f"{plain_class_names(target.module)[0]}.__init__")
    def with_both_tables(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        is_latent = getattr(getattr(current_config(), "model_config", None), "use_mla", False)
        if is_latent and not hasattr(rope, "scaling_factor"):  # DeepSeek's YaRN makes its own
            for name, half in zip(("cos_cached", "sin_cached"), rope.cos_sin_cache.chunk(2, -1)):
                rope.register_buffer(name, half.repeat(1, 2), persistent=False)
            target.acted(changes_keys=False, rope=rope)
