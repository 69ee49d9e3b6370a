"""Lets a model of any size be built and loaded in little memory, and with no device."""

from __future__ import annotations

import math
import tempfile
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.core.swaps import Function

_LARGE = 2**16
_FACTORIES = ("empty", "zeros", "ones", "empty_like", "zeros_like", "ones_like")
_WRITERS = ("copy_", "fill_", "zero_")


class Weightless(TorchFunctionMode):  # type: ignore[misc]
    """Every new matrix holds zeros. A large one has its shape and an address, and is never written.

    The meta device would hide it from a loader, which takes such a parameter for a deferred one.
    """

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in _FACTORIES and "meta" not in str(kwargs.get("device")):
            if torch.get_default_device().type == "meta" and not kwargs.get("device"):
                return function(*args, **kwargs)
            like = function(*args, **{**kwargs, "device": "meta", "pin_memory": False})
            if _is_large(like):
                return _unwritten(like.shape, like.dtype)
            made = function(*args, **{**kwargs, "device": "cpu", "pin_memory": False})
            return made.zero_() if name.startswith("empty") else made
        if name in _WRITERS and _is_large(args[0]):
            if name == "copy_":
                args[1].expand_as(args[0])  # which raises as the copy would
            return args[0]
        if name == "equal" and _is_large(args[0]):
            return args[0].shape == args[1].shape
        return function(*args, **kwargs)


def _is_large(tensor: Any) -> bool:
    return bool(tensor.ndim > 1 and tensor.numel() > _LARGE)


def _unwritten(shape: Any, dtype: torch.dtype) -> torch.Tensor:
    """Mapped from a sparse file, since a system may refuse to promise that much memory."""
    with tempfile.NamedTemporaryFile() as file:
        size = math.prod(shape) * dtype.itemsize
        mapped = torch.from_file(file.name, shared=True, size=size, dtype=torch.uint8, device="cpu")
    return mapped.view(dtype).view(shape)
