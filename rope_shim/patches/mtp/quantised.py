"""Builds a draft quantised where it is stored so, or the speculative config asks for that."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from rope_shim.compat import speculation
from rope_shim.compat.context import holding
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.mtp import _stored

# What joins the embedding to the state. vLLM builds it plain, whatever the checkpoint holds.
_JOINTS = ("eh_proj", "fc", "input_proj", "mtp_linear_proj")
_is_due: ContextVar[Callable[[str], Any] | None] = ContextVar("joints to quantise", default=None)


def apply(target: Target) -> None:
    @target.wrap("BaseModelLoader.load_model")
    def as_asked(original: Function, loader: Any, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, loader, *args, **kwargs)
        config = call["vllm_config"]
        spec = speculation.of_draft(call["model_config"], config)
        if spec is None or speculation.is_whole_model(spec):
            return original(loader, *args, **kwargs)
        quant, types = config.quant_config, {}
        with tolerated(target.patch_id, "find the draft's quantisation"):
            quant = _own_quantisation(spec, config)
            if quant and speculation.is_mtp(spec) and _stored.is_quantised(spec):
                types = _stored.types_of(spec, loader)
        with ExitStack() as stack:
            stack.enter_context(_using(target, quant, config))
            if types:
                stack.enter_context(_stored.choosing(quant, partial(_method, target, types)))
                stack.enter_context(holding(_is_due, lambda p: _stored.name_if_quantised(p, types)))
            elif quant and speculation.is_mtp(spec) and _is_asked_for(spec):
                stack.enter_context(holding(_is_due, bool))
            return original(loader, *args, **kwargs)

    @target.wrap("initialize_model")
    def with_joints(original: Function, *args: Any, **kwargs: Any) -> Any:
        draft = original(*args, **kwargs)
        if is_due := _is_due.get():
            quant = arguments(original, *args, **kwargs)["vllm_config"].quant_config
            with tolerated(target.patch_id, "quantise the draft's projection"):
                for path, layer in list(draft.named_modules()):
                    if path.rpartition(".")[2] in _JOINTS and _is_plain(layer) and is_due(path):
                        _replace(target, draft, path, quant)
        return draft


def apply_to_loader(target: Target) -> None:
    @target.wrap("DefaultModelLoader.get_all_weights")
    def without_order(original: Function, loader: Any, model_config: Any, model: Any) -> Any:
        """GPTQ stores an order even if it is the usual one. vLLM then drops it, but for a draft."""
        weights = original(loader, model_config, model)
        stored = getattr(model_config.hf_config, "quantization_config", None)
        is_in_order = isinstance(stored, dict) and stored.get("desc_act") is False
        if not (is_in_order and speculation.of_draft(model_config)):
            return weights
        if any(name.endswith("g_idx") for name, _ in model.named_parameters()):
            return weights
        return (each for each in weights if not each[0].endswith(".g_idx"))


def _own_quantisation(spec: Any, config: Any) -> Any:
    """vLLM hands the draft its target's."""
    draft, served = spec.draft_model_config, spec.target_model_config
    held = config.quant_config and config.quant_config.get_name()
    is_beside, is_stored = speculation.shares_checkpoint(spec), _stored.is_quantised(spec)
    if draft.quantization in (served.quantization, held) or (is_beside and is_stored):
        return config.quant_config
    if not draft.quantization:  # only a target that is quantised on loading has a method for it
        return None if is_stored else config.quant_config
    draft = copy.copy(draft)
    draft.hf_overrides = {}  # a draft's are a function, which vLLM refuses here
    return config._get_quantization_config(draft, config.load_config)


def _is_asked_for(spec: Any) -> bool:
    is_another = spec.quantization not in (None, spec.target_model_config.quantization)
    return is_another and not _stored.is_quantised(spec)


def _method(target: Target, types: _stored.Types, stock: Function, layer: Any, prefix: str) -> Any:
    """A list of the layers that are quantised misses those that vLLM calls by other names."""
    method = stock(layer, prefix)
    if _stored.is_quantising(method) or not (name := _stored.name_if_quantised(prefix, types)):
        return method
    if not _stored.is_quantising(by_its_name := stock(layer, name)):
        return method
    target.acted(changes_keys=False)
    return by_its_name


@contextmanager
def _using(target: Target, quant: Any, config: Any) -> Iterator[None]:
    """In the config itself, which constructors also find as the current one."""
    stock, config.quant_config = config.quant_config, quant
    if quant is not stock:
        target.acted(changes_keys=False, what="the draft given its own quantisation")
    try:
        yield
    finally:
        config.quant_config = stock


def _is_plain(layer: Any) -> bool:
    method = type(getattr(layer, "quant_method", None)).__name__
    return isinstance(layer, torch.nn.Linear) or method == "UnquantizedLinearMethod"


def _replace(target: Target, draft: Any, path: str, quant: Any) -> None:
    from vllm.model_executor.layers.linear import ReplicatedLinear

    parent, _, name = path.rpartition(".")
    old, owner = draft.get_submodule(path), draft.get_submodule(parent)
    if getattr(owner, "_eh_plan", None):  # GLM-5's own kernel, which reads the plain matrix
        return
    rows, columns = old.weight.shape
    new = ReplicatedLinear(
        getattr(old, "input_size", columns),
        getattr(old, "output_size", rows),
        bias=old.bias is not None,
        quant_config=quant,
        prefix=path,
        return_bias=getattr(old, "return_bias", False),
    )
    if _is_plain(new):  # the ignore list names it
        return
    if reloading := sys.modules.get("vllm.model_executor.model_loader.reload"):
        reloading.record_metadata_for_reloading(new)
    setattr(owner, name, new)
    target.acted(changes_keys=False)
