"""Lets vLLM's real constructors run with stand-ins for what needs a device or much memory."""

from __future__ import annotations

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from rope_shim.compat.signatures import arguments
from rope_shim.core.packages import locate
from rope_shim.core.swaps import Function

_MODELS = r"vllm\.(model_executor\.)?models"
_ATTENTION_HOMES = ("vllm.model_executor.layers.attention", "vllm.attention")
TOWERS_ATTENTION = ("MultiHeadAttention", "MMEncoderAttention")
_KERNEL_LAYERS = ("Attention", "MLAAttention", *TOWERS_ATTENTION)
# They need a device or the model's image processor, and come after what is recorded or not at all.
_UNUSED = ("SparseAttnIndexer", "FusedInputNorm", "OlmoHybridGatedDeltaNetAttention")
_TOWER = (
    r"(Vision|Visual|Audio|Siglip|CLIP)\w*(Model|Transformer|Tower|Backbone|Encoder)$"
    r"|(?<!Rope)Encoder(Model)?$|(Projector|Resampler|Merger)(Model)?$"
)
# Constructors look these up, though nothing here runs them.
ACTIVATIONS = (
    "silu_and_mul mul_and_silu gelu_and_mul gelu_tanh_and_mul gelu_new gelu_fast gelu_quick "
    "gelu_tanh fatrelu_and_mul silu_and_mul_with_clamp relu_squared"
).split()
_INITIALISERS = "kaiming_uniform_ uniform_ normal_ trunc_normal_ xavier_uniform_".split()


def replaced(owner: Any, name: str, value: Any) -> AbstractContextManager[Any]:
    return mock.patch.object(owner, name, value, create=True)


@contextmanager
def standing_in(owners: Iterable[Any], parts: Mapping[str, Any]) -> Iterator[None]:
    """Each module or class that holds one of these names finds that part under it instead."""
    with ExitStack() as stack:
        for owner in owners:
            for name in parts.keys() & vars(owner).keys():
                stack.enter_context(replaced(owner, name, parts[name]))
        yield


@contextmanager
def left_out(*functions: Function) -> Iterator[None]:
    """The library's own code for each then does nothing, while whatever wraps it still runs."""
    with ExitStack() as stack:
        for each in map(inspect.unwrap, functions):
            stack.callback(setattr, each, "__code__", own := each.__code__)
            each.__code__ = (lambda *_, **__: None).__code__.replace(co_freevars=own.co_freevars)
        yield


def loaded(pattern: str) -> list[ModuleType]:
    """The modules whose names begin so."""
    begins = re.compile(pattern).match
    return [module for name, module in list(sys.modules.items()) if module and begins(name)]


def homes_of(model_class: Any) -> list[ModuleType]:
    """The modules in which its constructor, and those that it inherits, look up their parts."""
    names = {each.__module__ for each in model_class.__mro__}
    return [sys.modules[name] for name in names if re.match(_MODELS, name)]


class _Unused(torch.nn.Identity):  # type: ignore[misc]
    @classmethod
    def from_model_config(cls, *_: Any, **__: Any) -> _Unused:
        return cls()

    def forward(self, given: Any, *_: Any) -> Any:
        return given


@contextmanager
def without_kernels(kept: Iterable[str] = ()) -> Iterator[None]:
    """An attention layer only keeps its arguments. Enter it after the model has been imported."""
    with ExitStack() as stack:
        for layer in _kernel_layers({*_KERNEL_LAYERS} - {*kept}):
            keeping = _keeping_arguments(layer.__init__)
            stack.enter_context(standing_in([layer], {"__init__": keeping}))
        for name in ACTIVATIONS:
            if not hasattr(torch.ops._C, name):
                stack.enter_context(replaced(torch.ops._C, name, None))
        stack.enter_context(standing_in(loaded(_MODELS), dict.fromkeys(_UNUSED, _Unused)))
        yield


def _kernel_layers(names: set[str]) -> set[Any]:
    importlib.import_module(next(filter(locate, _ATTENTION_HOMES)))
    modules = loaded("|".join(_ATTENTION_HOMES))
    found = [vars(module).get(name) for module in modules for name in names]
    layers: list[Any] = [each for each in found if isinstance(each, type)]
    for layer in layers:
        layers += layer.__subclasses__()
    return set(layers)


def _keeping_arguments(constructor: Function) -> Function:
    @functools.wraps(constructor)
    def keep(layer: Any, *args: Any, **kwargs: Any) -> None:
        torch.nn.Module.__init__(layer)
        given = arguments(constructor, layer, *args, **kwargs)
        for parameter in inspect.signature(constructor).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                given.update(given.pop(parameter.name))
        sizes = {name: value for name, value in given.items() if isinstance(value, (int, float))}
        vars(layer).update(sizes, given=given, layer_name=given.get("prefix"))
        vars(layer).update(impl=mock.Mock(), attn_backend=mock.Mock())

    return keep


def without_towers(model_class: Any) -> AbstractContextManager[None]:
    homes = homes_of(model_class)
    towers = {
        name: _Unused
        for home in homes
        for name, value in vars(home).items()
        if isinstance(value, type) and issubclass(value, torch.nn.Module)
        if re.search(_TOWER, name) and "LLM" not in name
    }
    return standing_in(homes, towers)


@contextmanager
def uninitialised() -> Iterator[None]:
    """Weights that are never written take no memory, so a vision tower can keep its size."""
    from transformers import PreTrainedModel

    as_it_is = dict.fromkeys(_INITIALISERS, lambda weight, *_, **__: weight)
    idle = dict.fromkeys(("initialize_weights", "_initialize_weights"), lambda *_, **__: None)
    with standing_in([torch.nn.init], as_it_is), standing_in([PreTrainedModel], idle):
        yield


def off_cuda(factory_name: str) -> AbstractContextManager[Any]:
    """Some constructors name that device to torch, whether or not there is one."""
    factory = getattr(torch, factory_name)

    def make(*args: Any, **kwargs: Any) -> Any:
        is_named = str(kwargs.get("device")).startswith("cuda")
        if is_named and torch.get_default_device().type != "cuda":
            kwargs["device"] = "cpu"
        return factory(*args, **kwargs)

    return replaced(torch, factory_name, make)


def with_free_memory() -> AbstractContextManager[None]:
    """Gemma 4's tower asks the device how many pictures it has room for."""
    ample = dict.fromkeys(("get_memory_info", "mem_get_info"), lambda *_: (2**33, 2**33))
    return standing_in([getattr(torch, "accelerator", torch), torch.cuda], ample)


def interpreted_maths() -> AbstractContextManager[None]:
    """Triton's interpreter has no libdevice, whose functions there return None."""
    language: Any = sys.modules.get("triton.language")
    functions = {
        "exp": lambda x: language.exp(x),
        "log1p": lambda x: language.log(1 + x),
        "tanh": lambda x: 2 / (1 + language.exp(-2 * x)) - 1,
    }
    return standing_in(loaded(r"triton\.language\.extra\.libdevice$"), functions)
