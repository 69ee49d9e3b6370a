"""Builds DeepSeek's table on the model's device where there is no CUDA."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.core.swaps import Function, Target


class OnDefaultDevice(TorchFunctionMode):  # type: ignore[misc]
    """Drops `device="cuda"` from the calls made inside it."""

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("device") == "cuda":
            del kwargs["device"]
        return function(*args, **kwargs)


def apply(target: Target) -> None:
    @target.wrap("DeepseekScalingRotaryEmbedding._compute_cos_sin_cache")
    def without_cuda(original: Function, rope: Any) -> Any:
        if torch.empty(0).is_cuda:
            return original(rope)
        target.acted(changes_keys=False, rope=rope)
        with OnDefaultDevice():
            return original(rope)
