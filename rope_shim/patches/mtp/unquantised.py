"""Builds a draft's layer unquantised where the checkpoint stores it so.

An ignore list misses the draft in many ways: by its prefix, by a fused name, or by leaving it out.
The checkpoint's own types settle all of them.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from rope_shim.compat import features, speculation
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.mtp import _stored


def apply(target: Target) -> None:
    @target.wrap("BaseModelLoader.load_model")
    def as_stored(original: Function, loader: Any, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, loader, *args, **kwargs)
        quant = call["vllm_config"].quant_config
        spec, types = speculation.of_draft(call["model_config"], call["vllm_config"]), {}
        if spec and quant and speculation.is_mtp(spec) and _stored.is_quantised(spec):
            with tolerated(target.patch_id, "read the checkpoint's types"):
                types = _stored.types_of(spec, loader)
        if not types:
            return original(loader, *args, **kwargs)
        with _stored.choosing(quant, partial(_method, target, types)):
            return original(loader, *args, **kwargs)


def _for_plain_experts(layer: Any) -> Any:
    if features.experts_default_to_unquantised():
        return None  # which leaves a vendor's layer its own choice
    from vllm.model_executor.layers.fused_moe.layer import UnquantizedFusedMoEMethod

    return UnquantizedFusedMoEMethod(layer.moe_config)


def _method(target: Target, types: _stored.Types, stock: Function, layer: Any, prefix: str) -> Any:
    from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
    from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

    is_linear, is_head = isinstance(layer, LinearBase), isinstance(layer, ParallelLMHead)
    is_experts = any(word in type(layer).__name__ for word in ("MoE", "Experts"))
    is_plain = _stored.has_plain_head(types) if is_head else _stored.is_plain(prefix, types)
    if not ((is_linear or is_experts or is_head) and is_plain):
        return stock(layer, prefix)
    with suppress(Exception):  # it may refuse a list that names half of a fused layer
        method = stock(layer, prefix)
        has_default = is_head or features.experts_default_to_unquantised()
        if not _stored.is_quantising(method) and (method or has_default):
            return method
    target.acted(changes_keys=False)
    if is_head:
        return None
    return UnquantizedLinearMethod() if is_linear else _for_plain_experts(layer)
