"""Builds vLLM's ropes, layers and whole models with their real constructors."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch

from rope_shim.compat import features
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import accepted
from rope_shim.core.errors import NotApplicable
from rope_shim.core.packages import locate
from rope_shim.harness import stubs, world
from rope_shim.harness.stubs import replaced

_MODELS = "vllm.model_executor.models"
_SHARE = "partial_rotary_factor"
_OPTIONAL = ("triton", "torchaudio")
_HEAVY = ("Linear", "MLP", "MoE", "Norm", "MultiHeadLatentAttention", "Wrapper")


def get_rope(
    head_size: int, max_position: int, parameters: dict[str, Any], *, neox: bool, dtype: Any
) -> Any:
    """Calls `get_rope` with settings spelled as transformers 5 spells `rope_parameters`."""
    settings = {"rope_type": "default", "rope_theta": 10000, **parameters}
    call = {"max_position": max_position, "is_neox_style": neox, "dtype": dtype}
    if features.get_rope_takes_width():
        call.update({"rotary_dim": head_size, _SHARE: settings.get(_SHARE, 1.0)})
    if features.get_rope_takes_rope_parameters():
        call.update(rope_parameters=settings)
    else:
        settings.pop(_SHARE, None)
        call.update(base=settings.pop("rope_theta"), rope_scaling=settings)
    return features.rotary_module().get_rope(head_size, **call)


def make_rope(
    head_size: int,
    max_position: int,
    parameters: dict[str, Any],
    *,
    neox: bool = True,
    dtype: torch.dtype = torch.float32,
) -> Any:
    """A new rope from `get_rope`, which neither comes from its cache nor stays in it."""
    with private_cache():
        return get_rope(head_size, max_position, parameters, neox=neox, dtype=dtype)


def turn(rope: Any, positions: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """Gives `[tokens, heads, head size]` queries to a rope in the shape that it expects."""
    per_head = any(each.__name__.startswith("Deepseek") for each in type(rope).__mro__)
    shaped = query if per_head else query.flatten(1)
    return rope(positions, shaped.clone(), shaped.clone())[0].reshape(query.shape)


def has_model(name: str) -> bool:
    return locate(f"{_MODELS}.{name}") is not None


def model_module(name: str) -> ModuleType:
    if not has_model(name):
        raise NotApplicable(f"this release has no {name} model")
    try:
        return importlib.import_module(f"{_MODELS}.{name}")
    except (AttributeError, ModuleNotFoundError) as error:
        if not (lacking := next((each for each in _OPTIONAL if each in str(error)), None)):
            raise
        raise NotApplicable(f"this install cannot load {name} with no working {lacking}") from None


def hollow(model_class: Any, **attributes: Any) -> Any:
    """A model whose methods are real, made without its constructor."""
    model = object.__new__(model_class)
    torch.nn.Module.__init__(model)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


class _Indexer(torch.nn.Identity):  # type: ignore[misc]
    """Hands back the rope that it is given."""

    def forward(self, *args: Any) -> Any:
        rope = args[3]
        return lambda at, *heads: rope(at, *(each.view(len(at), -1, 64) for each in heads))


def build_layer(layer_class: Any, config: Any, **more: Any) -> Any:
    """With no weights. It gets whichever of the config's values it takes as arguments."""
    from vllm.config import get_current_vllm_config

    offered = {**vars(config), "config": config, "num_heads": 1, "num_kv_heads": 1}
    offered.update(vllm_config=get_current_vllm_config(), prefix="model.layers.0.self_attn")
    homes = stubs.homes_of(layer_class)
    heavy = [name for home in homes for name in vars(home) if name.endswith(_HEAVY)]
    parts = {
        **dict.fromkeys([*heavy, "Attention", "MMEncoderAttention"], torch.nn.Identity),
        "Indexer": _Indexer,
    }
    light = stubs.standing_in(homes, parts)
    with light, world.on_named_device(), world.as_only_rank(), stubs.off_cuda("arange"):
        return layer_class(**accepted(layer_class.__init__, {**offered, **more}))


def build_model(
    vllm_config: Any, model_config: Any, *, towers: bool = True, kept: Sequence[str] = ()
) -> Any:
    """A target or a draft. Its weights are never written, and its attention computes nothing."""
    from vllm.model_executor.model_loader.utils import get_model_architecture

    model_class = get_model_architecture(model_config)[0]
    no_towers = nullcontext() if towers else stubs.without_towers(model_class)
    with stubs.without_kernels(kept), stubs.off_cuda("empty"), stubs.uninitialised(), no_towers:
        return model_class(vllm_config=vllm_config, prefix="")


@contextmanager
def uncompiled(vllm_config: Any, model_config: Any) -> Iterator[None]:
    """Lets a model be built for `model_config` without being prepared for torch.compile."""
    compilation = vllm_config.compilation_config
    switch = features.compilation_switch(compilation)
    no_compiling = replaced(compilation, switch, 0)
    with no_compiling, replaced(vllm_config, "model_config", model_config):
        yield
