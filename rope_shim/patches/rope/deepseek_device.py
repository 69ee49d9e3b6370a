"""Builds DeepSeek's table on the model's device, where the one that it names is not there."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.core.swaps import Function, Target


class OnDefaultDevice(TorchFunctionMode):  # type: ignore[misc]
    """Drops such a `device` from the calls made inside it."""

    has_dropped = False

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if isinstance(name := kwargs.get("device"), str) and _is_absent(name):
            del kwargs["device"]
            self.has_dropped = True
        return function(*args, **kwargs)


def _is_absent(name: str) -> bool:
    """At first it named CUDA, and then the platform, which torch need not know."""
    try:
        return bool(torch.device(name).type == "cuda" and not torch.empty(0).is_cuda)
    except RuntimeError:
        return True


def apply(target: Target) -> None:
    @target.wrap("DeepseekScalingRotaryEmbedding._compute_cos_sin_cache")
    def on_default_device(original: Function, rope: Any) -> Any:
        if torch.empty(0).is_cuda:
            return original(rope)
        with OnDefaultDevice() as mode:
            table = original(rope)
        if mode.has_dropped:
            target.acted(changes_keys=False, rope=rope)
        return table
