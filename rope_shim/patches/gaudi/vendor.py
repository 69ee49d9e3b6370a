"""Finds the code that calls Gaudi's kernel: in official vLLM, Habana's fork, or vllm-gaudi.

The version of a fork says little, so each patch asks the code itself what it does.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.devices.backend import QueryAndKey
from rope_shim.devices.hpu import HpuKernel
from rope_shim.patches import fused

PLUGIN = "vllm_gaudi.ops.hpu_rotary_embedding"
BACKEND = HpuKernel()


def kernel_callers(target: Target, *, without: tuple[str, ...] = ()) -> dict[str, Function]:
    """The vendor's own functions, by "Class.method". Phi-3's table is another kind: never that."""
    return {
        f"{name}.{method}": inspect.unwrap(vars(rope_class)[method])
        for name, rope_class in vars(target.module).items()
        if isinstance(rope_class, type) and not any(word in name for word in ("Phi3", *without))
        for method in ("forward_hpu", "forward_oot", "forward")
        if method in vars(rope_class) and mentions(vars(rope_class)[method], "apply_rotary_pos_emb")
    }


def mentions(function: Function, name: str) -> bool:
    """Whether the function uses this name, or asks after it with `hasattr` or `getattr`."""
    code = inspect.unwrap(function).__code__
    return name in code.co_names or name in code.co_consts


def on_each_rope(target: Target, note: Callable[[Any], None]) -> None:
    """Shows `note` each rope that a model asks for, even a shared one that was built earlier."""
    if target.module.__name__ != PLUGIN:

        @target.wrap("get_rope")
        def noted(original: Function, *args: Any, **kwargs: Any) -> Any:
            rope = original(*args, **kwargs)
            note(rope)
            return rope


def check_kernel(rope: Any) -> None:
    cache = getattr(rope, "cos_sin_cache", None)
    if cache is not None and cache.ndim == 2:
        # While a model is being built, the default dtype is that of its activations.
        for dtype in {cache.dtype, torch.get_default_dtype()}:
            layout = (dtype, rope.head_size, cache.shape[1], rope.is_neox_style)
            BACKEND.check_ahead(cache.device, layout)


def on_backend(
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> QueryAndKey:
    if positions.ndim == 3:  # the plugin's MRoPE decodes with [3, tokens, 1]
        positions = positions.flatten(1)
    if offsets is not None:
        positions = positions + offsets_like(positions, offsets)
    # The plugin pads with -1, and those tokens' results are never read.
    return fused.forward(BACKEND, rope, positions.clamp(min=0), query, key)


def offsets_like(positions: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """Offsets come flat or shaped, and one for each token or for each sequence."""
    if offsets.numel() == positions.numel():
        return offsets.reshape(positions.shape)
    per_token = offsets.reshape(-1, 1) if positions.shape[0] == offsets.numel() else offsets
    return per_token.expand(positions.shape)
