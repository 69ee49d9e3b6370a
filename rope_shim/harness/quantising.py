"""Lets quantised layers be built and loaded on a machine that has no kernel for them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

import torch

from rope_shim.core.swaps import Function
from rope_shim.harness import stubs

_LAYERS = "vllm.model_executor.layers"
_HOMES = ["vllm.model_executor.kernels.linear", f"{_LAYERS}.quantization.utils.nvfp4_utils"]
_HOMES += [f"{_LAYERS}.quantization.kernels.mixed_precision"]
_CHOOSER = re.compile(r"(init_\w+|choose_mp)_linear_kernel|select_\w+_backend|marlin_make_works\w*")


@contextmanager
def without_kernels() -> Iterator[None]:
    """Where vLLM finds none it is given a blank. The parameters do not depend on which it is."""
    homes = list(_HOMES)
    with suppress(ImportError):
        oracle = importlib.import_module(f"{_LAYERS}.fused_moe.oracle")
        homes += [
            f"{oracle.__name__}.{each.name}" for each in pkgutil.iter_modules(oracle.__path__)
        ]
    for home in homes:
        with suppress(ImportError, AttributeError):  # each release has only some
            importlib.import_module(home)
    with ExitStack() as stack:
        for module in stubs.loaded(r"vllm\.model_executor\.(kernels|layers)"):
            for name in filter(_CHOOSER.fullmatch, list(vars(module))):
                stack.enter_context(stubs.replaced(module, name, _or_blank(vars(module)[name])))
        yield


def _or_blank(choose: Function) -> Function:
    @functools.wraps(choose)
    def chosen(*args: Any, **kwargs: Any) -> Any:
        try:
            return choose(*args, **kwargs)
        except (ValueError, NotImplementedError, KeyError, ImportError):
            blank = mock.MagicMock(__name__="no kernel")
            return (blank, blank) if choose.__name__.endswith("moe_backend") else blank

    return chosen


def as_on_any_device() -> AbstractContextManager[None]:
    """Away from a GPU, some releases fall back on an AWQ or GPTQ with no bfloat16 or no experts."""
    owners = []
    for home, name in (("cpu_wna16", "CPUAWQ"), ("awq", "AWQ"), ("gptq", "GPTQ")):
        with suppress(ImportError, AttributeError):
            module = importlib.import_module(f"{_LAYERS}.quantization.{home}")
            owners.append(getattr(module, f"{name}Config"))
    parts = {
        "override_quantization_method": staticmethod(lambda *_, **__: None),
        "get_supported_act_dtypes": staticmethod(lambda: [torch.float16, torch.bfloat16]),
    }
    return stubs.standing_in(owners, parts)
