"""Builds a draft's layer unquantised where the checkpoint stores it so.

An ignore list misses the draft in many ways: by its prefix, by a fused name, or by leaving it out.
The checkpoint's own types settle all of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
        with _choosing_by(target, type(quant), types):
            return original(loader, *args, **kwargs)


def _for_plain_experts(layer: Any) -> Any:
    if features.experts_default_to_unquantised():
        return None  # which leaves a vendor's layer its own choice
    from vllm.model_executor.layers.fused_moe.layer import UnquantizedFusedMoEMethod

    return UnquantizedFusedMoEMethod(layer.moe_config)


def _is_quantising(method: Any) -> bool:
    return method is not None and "Unquantized" not in type(method).__name__


@contextmanager
def _choosing_by(target: Target, quant_class: Any, types: _stored.Types) -> Iterator[None]:
    """On the class, because some drafts make a quantisation config of their own."""
    from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
    from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

    stock, is_its_own = quant_class.get_quant_method, "get_quant_method" in vars(quant_class)

    def get_quant_method(quant: Any, layer: Any, prefix: str = "") -> Any:
        is_linear = isinstance(layer, LinearBase)
        is_experts = any(word in type(layer).__name__ for word in ("MoE", "Experts"))
        if isinstance(layer, ParallelLMHead) and _stored.has_plain_head(types):
            with suppress(Exception):
                if not _is_quantising(method := stock(quant, layer, prefix)):
                    return method
            target.acted(changes_keys=False)
            return None
        if not ((is_linear or is_experts) and _stored.is_plain(prefix, types)):
            return stock(quant, layer, prefix)
        with suppress(Exception):  # it may refuse a list that names half of a fused layer
            method = stock(quant, layer, prefix)
            if "Unquantized" in type(method).__name__:
                return method
            if method is None and features.experts_default_to_unquantised():
                return None
        target.acted(changes_keys=False)
        return UnquantizedLinearMethod() if is_linear else _for_plain_experts(layer)

    quant_class.get_quant_method = get_quant_method
    try:
        yield
    finally:
        if is_its_own:
            quant_class.get_quant_method = stock
        else:
            del quant_class.get_quant_method
