"""Builds a draft's layer unquantised where the checkpoint stores it so.

An ignore list misses the draft in many ways: by its prefix, by a fused name, or by leaving it out.
The checkpoint's own types settle all of them.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rope_shim.compat import features, speculation
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated

_FLOATS = {"BF16", "F16", "F32"}
_PARTS = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj", "w1", "w3"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
}


def apply(target: Target) -> None:
    @target.wrap("BaseModelLoader.load_model")
    def as_stored(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, *args, **kwargs)
        quant, draft = call["vllm_config"].quant_config, call["model_config"]
        spec, types = speculation.of_draft(draft, call["vllm_config"]), {}
        if spec and quant and speculation.is_mtp(spec) and _is_stored_quantised(spec):
            with tolerated(target.patch_id, "read the checkpoint's types"):
                types = _stored_types(draft.model, draft.revision)
                types = {name: types[name] for name in speculation.own_weights(spec, types)}
        if not types:
            return original(*args, **kwargs)
        with _choosing_by(target, type(quant), types):
            return original(*args, **kwargs)


def _is_stored_quantised(spec: Any) -> bool:
    """As against quantised on loading, which the user asked for."""
    model = spec.target_model_config
    configs = (model.hf_config, model.hf_text_config)
    return any(getattr(each, "quantization_config", None) for each in configs)


def _stored_types(model: str, revision: str | None) -> dict[str, str]:
    """From the headers of the files that the target has just loaded. It opens no connection."""
    from safetensors import SafetensorError, safe_open

    folder = Path(model)
    if not os.path.isdir(model):
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):  # not a hub id
            found = try_to_load_from_cache(model, "config.json", revision=revision)
            folder = Path(found).parent if isinstance(found, str) else folder
    types = {}
    for path in folder.glob("*.safetensors"):
        # A broken file is a stray one, or the target would not have loaded.
        with suppress(SafetensorError), safe_open(path, "pt") as file:
            types.update({name: file.get_slice(name).get_dtype() for name in file.keys()})  # noqa: SIM118
    return types


def is_stored_plain(prefix: str, types: Mapping[str, str]) -> bool:
    """Names differ between a checkpoint and a model in their beginnings, so their ends decide."""
    *parents, leaf = prefix.split(".")
    leaves = (leaf, *_PARTS.get(leaf, ()))
    ends = [f".{parent}.{each}." for parent in parents[-1:] for each in leaves]
    for wanted in (ends, [f".{each}." for each in leaves], ["."]):
        if stored := [name for name in types if any(end in f".{name}" for end in wanted)]:
            return all(types[name] in _FLOATS and "scale" not in name for name in stored)
    return False


def _for_plain_experts(layer: Any) -> Any:
    if features.experts_default_to_unquantised():
        return None  # which leaves a vendor's layer its own choice
    from vllm.model_executor.layers.fused_moe.layer import UnquantizedFusedMoEMethod

    return UnquantizedFusedMoEMethod(layer.moe_config)


@contextmanager
def _choosing_by(target: Target, quant_class: Any, types: Mapping[str, str]) -> Iterator[None]:
    """On the class, because some drafts make a quantisation config of their own."""
    from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod

    stock, is_its_own = quant_class.get_quant_method, "get_quant_method" in vars(quant_class)

    def get_quant_method(quant: Any, layer: Any, prefix: str = "") -> Any:
        is_linear = isinstance(layer, LinearBase)
        is_experts = any(word in type(layer).__name__ for word in ("MoE", "Experts"))
        if not ((is_linear or is_experts) and is_stored_plain(prefix, types)):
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
