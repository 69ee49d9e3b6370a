"""What vLLM's code expects to find around it: a config, a device and a process group."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from rope_shim.compat.serving import current_config
from rope_shim.harness import vendors
from rope_shim.harness.stubs import replaced

_PLATFORM_CHECK = "check_and_update_config"
_WORKSPACE = "sparse_mla_prefill_workspace_factor"


@contextmanager
def vllm_context(custom_ops: str = "none") -> Iterator[Any]:
    """With "none" layers take their torch path; with "all", the device's kernels."""
    from vllm.config import set_current_vllm_config

    config = _config(custom_ops)
    watching = torch.nn.modules.module.register_module_buffer_registration_hook(_note_table)
    with watching, set_current_vllm_config(config), device(), torch.no_grad():
        yield config


@lru_cache(maxsize=2)
def _config(custom_ops: str) -> Any:
    from vllm.config import DeviceConfig, VllmConfig
    from vllm.platforms import current_platform

    # The platform's check prepares an engine, and wants a model to do it.
    with replaced(current_platform, _PLATFORM_CHECK, lambda config: None):
        config = VllmConfig(device_config=DeviceConfig(device="cpu"))
    config.compilation_config.custom_ops = [custom_ops]
    return config


def _note_table(rope: Any, name: str, table: Any) -> None:
    """Some vendors' ropes call their kernel whatever `custom_ops` says."""
    if name == "cos_sin_cache" and "none" in current_config().compilation_config.custom_ops:
        vendors.off_device(rope)


def forward_pass(**fields: Any) -> AbstractContextManager[Any]:
    """Marks one forward pass, as a model runner's `set_forward_context` does."""
    import vllm.forward_context

    context = SimpleNamespace(additional_kwargs=fields, **fields)
    return replaced(vllm.forward_context, "_forward_context", context)


def device() -> torch.device:
    from vllm.platforms import current_platform

    kind = getattr(current_platform, "device_type", "")
    return torch.device(kind if kind in ("cuda", "xpu", "npu", "hpu") else "cpu")


def on_named_device() -> AbstractContextManager[Any]:
    """Some ropes build on the platform's device, which has no name where vLLM found none."""
    from vllm.platforms import current_platform

    return replaced(current_platform, "device_type", device().type)


def noise(*shape: int, seed: int = 0) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, generator=generator, device="cpu").to(device())


def spread_positions(limit: int, *shape: int) -> torch.Tensor:
    """Seeded positions below `limit`, different on every axis."""
    generator = torch.Generator().manual_seed(limit)
    return torch.randint(limit, shape, generator=generator, device="cpu").to(device())


def as_only_rank() -> AbstractContextManager[Any]:
    """Enough for a layer's constructor, on any device. It starts no process group."""
    from vllm.distributed import parallel_state

    alone = SimpleNamespace(world_size=1, rank_in_group=0)
    return replaced(parallel_state, "get_tp_group", lambda: parallel_state._TP or alone)


@contextmanager
def as_cpu_platform() -> Iterator[None]:
    from vllm.platforms import current_platform
    from vllm.platforms.cpu import CpuPlatform

    own, current_platform.__class__ = type(current_platform), CpuPlatform
    try:  # the kernels to import are still those of the build that is installed
        with replaced(CpuPlatform, "import_kernels", getattr(own, "import_kernels", None)):
            yield
    finally:
        current_platform.__class__ = own


@contextmanager
def alone_on_cpu() -> Iterator[Any]:
    """Yields a vLLM config, in a world of one process."""
    from vllm import distributed
    from vllm.platforms import current_platform

    with ExitStack() as stack:
        is_plugins = getattr(current_platform, "is_out_of_tree", lambda: False)()
        if not is_plugins:  # so that a GPU's machine gives the same answer
            stack.enter_context(as_cpu_platform())
        # A vendor's patches go by the device's name.
        for name in ("device_type", "device_name")[: 2 - is_plugins]:
            stack.enter_context(replaced(type(current_platform), name, "cpu"))
        # That check prepares an engine, and some constructors set it off by copying the config.
        no_check = staticmethod(lambda config: None)
        stack.enter_context(replaced(type(current_platform), _PLATFORM_CHECK, no_check))
        stack.enter_context(mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"))
        vllm_config = stack.enter_context(vllm_context())
        prepare(vllm_config)
        if not distributed.model_parallel_is_initialized():
            store = f"file://{stack.enter_context(tempfile.TemporaryDirectory())}/store"
            # The model's constructor will say what it lacks. A vendor's groups need its device.
            with suppress(Exception), as_cpu_platform():
                distributed.init_distributed_environment(1, 0, store, 0, backend="gloo")
                stack.callback(distributed.destroy_distributed_environment)
                distributed.initialize_model_parallel(1, 1, backend="gloo")
                stack.callback(distributed.destroy_model_parallel)
        yield vllm_config


def prepare(vllm_config: Any) -> None:
    """Fills in what the platform's check would."""
    from vllm.config import CacheConfig

    if vllm_config.cache_config is None:  # early releases have no default
        vllm_config.cache_config = CacheConfig(16, 0.9, 0, "auto")
    vllm_config.cache_config.enable_prefix_caching = False  # some models refuse it
    if getattr(vllm_config.cache_config, "mamba_block_size", None):  # as vLLM has it without
        length = getattr(vllm_config.model_config, "max_model_len", None)
        vllm_config.cache_config.mamba_block_size = length
    if getattr(attention := getattr(vllm_config, "attention_config", None), _WORKSPACE, 1) is None:
        setattr(attention, _WORKSPACE, 1)  # a platform's check would choose it
