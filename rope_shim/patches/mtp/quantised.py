"""Builds a draft quantised where it is stored so, or the speculative config asks for that."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
_is_due: ContextVar[Callable[[str], bool] | None] = ContextVar("joints to quantise", default=None)


def apply(target: Target) -> None:
    @target.wrap("BaseModelLoader.load_model")
    def as_asked(original: Function, loader: Any, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, loader, *args, **kwargs)
        config = call["vllm_config"]
        spec = speculation.of_draft(call["model_config"], config)
        if spec is None or speculation.is_whole_model(spec):
            return original(loader, *args, **kwargs)
        quant, is_due = config.quant_config, None
        with tolerated(target.patch_id, "find the draft's quantisation"):
            quant = _own_quantisation(spec, config)
            is_due = _test_for_joints(spec, loader) if quant else None
        with _using(target, quant, config), holding(_is_due, is_due):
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


def _own_quantisation(spec: Any, config: Any) -> Any:
    """vLLM hands the draft its target's."""
    draft, served = spec.draft_model_config, spec.target_model_config
    held = config.quant_config and config.quant_config.get_name()
    if draft.quantization in (served.quantization, held):
        return config.quant_config
    if draft.quantization:
        return config._get_quantization_config(draft, config.load_config)
    # A plain draft of its own. Only a target that is quantised on loading has a method for it.
    is_apart = not speculation.shares_checkpoint(spec) and _stored.is_quantised(spec)
    return None if is_apart else config.quant_config


def _test_for_joints(spec: Any, loader: Any) -> Callable[[str], bool] | None:
    if not speculation.is_mtp(spec):
        return None
    if not _stored.is_quantised(spec):
        is_asked = spec.quantization not in (None, spec.target_model_config.quantization)
        return lambda path: is_asked
    types = _stored.types_of(spec, loader)
    return lambda path: bool(_stored.names_of(path, types)) and not _stored.is_plain(path, types)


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
