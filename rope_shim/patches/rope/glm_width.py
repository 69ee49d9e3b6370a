"""Gives GLM-4 a rope over half of each head, with interleaved pairs.

`GlmForCausalLM` halves the width of one shared rope once per layer, and not its table.
`Glm4Attention`, new in 0.8.4, halves the width twice and pairs the wrong dimensions.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from rope_shim.compat.context import holding
from rope_shim.compat.get_rope import Call, Phase, cached_ropes, on_get_rope, private_cache
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target

SHARE = "partial_rotary_factor"

_share: ContextVar[float | None] = ContextVar("GLM's rotary share", default=None)


def apply(target: Target) -> None:
    on_get_rope(target, _amend, Phase.MODEL)


def apply_to_glm(target: Target) -> None:
    target.wrap("GlmForCausalLM.__init__")(_build_model)


def apply_to_glm4(target: Target) -> None:
    target.wrap("Glm4Attention.__init__")(_build_attention)


def _amend(call: Call) -> None:
    if share := _share.get():
        call.amend(rotary_dim=call.spec.head_size, partial_rotary_factor=share, is_neox_style=False)


def _build_attention(original: Function, *args: Any, **kwargs: Any) -> None:
    config = arguments(original, *args, **kwargs)["config"]
    with holding(_share, getattr(config, SHARE, 0.5)):
        original(*args, **kwargs)


def _build_model(original: Function, model: Any, *, vllm_config: Any, **kwargs: Any) -> None:
    with private_cache(), holding(_share, getattr(vllm_config.model_config.hf_config, SHARE, 0.5)):
        original(model, vllm_config=vllm_config, **kwargs)
        for rope in cached_ropes().values():
            rope.rotary_dim = rope.cos_sin_cache.shape[-1]
