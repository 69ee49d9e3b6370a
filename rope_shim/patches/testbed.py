"""Lets a probe build vLLM's layers on this install's device, with no model and no engine."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from rope_shim.core.packages import locate
from rope_shim.patches import releases
from rope_shim.probing import NotApplicable

_MODELS = "vllm.model_executor.models"


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    from unittest import mock  # slow to import, and a server never needs it

    with mock.patch.object(owner, name, value, create=True):
        yield


@contextmanager
def vllm_context(custom_ops: str = "none") -> Iterator[Any]:
    """With "none" layers take their torch path; with "all", the device's kernels."""
    from vllm.config import set_current_vllm_config

    config = _config(custom_ops)
    with set_current_vllm_config(config), device(), torch.no_grad():
        yield config


@contextmanager
def forward_pass(**fields: Any) -> Iterator[None]:
    """Marks one forward pass, as a model runner's `set_forward_context` does."""
    import vllm.forward_context

    context = SimpleNamespace(additional_kwargs=fields, **fields)
    with replaced(vllm.forward_context, "_forward_context", context):
        yield


def device() -> torch.device:
    from vllm.platforms import current_platform

    kind = getattr(current_platform, "device_type", "")
    return torch.device(kind if kind in ("cuda", "xpu", "npu", "hpu") else "cpu")


@lru_cache(maxsize=2)
def _config(custom_ops: str) -> Any:
    from vllm.config import DeviceConfig, VllmConfig
    from vllm.platforms import current_platform

    # The platform's check prepares an engine, and wants a model to do it.
    with replaced(current_platform, "check_and_update_config", lambda config: None):
        config = VllmConfig(device_config=DeviceConfig(device="cpu"))
    config.compilation_config.custom_ops = [custom_ops]
    return config


def make_rope(
    head_size: int,
    max_position: int,
    parameters: dict[str, Any],
    *,
    neox: bool = True,
    dtype: torch.dtype = torch.float32,
) -> Any:
    """A new rope from `get_rope`, which neither comes from its cache nor stays in it."""
    with releases.private_cache():
        return releases.get_rope(head_size, max_position, parameters, neox=neox, dtype=dtype)


def has_model(name: str) -> bool:
    return locate(f"{_MODELS}.{name}") is not None


def model_module(name: str) -> ModuleType:
    if not has_model(name):
        raise NotApplicable(f"this release has no {name} model")
    return importlib.import_module(f"{_MODELS}.{name}")


def hollow(model_class: Any, **attributes: Any) -> Any:
    """A model whose methods are real, made without its constructor."""
    model = object.__new__(model_class)
    torch.nn.Module.__init__(model)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


def noise(*shape: int, seed: int = 0) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, generator=generator, device="cpu").to(device())


def spread_positions(limit: int, *shape: int) -> torch.Tensor:
    """Seeded positions below `limit`, different on every axis."""
    generator = torch.Generator().manual_seed(limit)
    return torch.randint(limit, shape, generator=generator, device="cpu").to(device())
