"""How a checkpoint stores each of a draft's layers, by the headers of its files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rope_shim.compat import speculation
from rope_shim.compat.signatures import accepted
from rope_shim.core.swaps import Function

Types = Mapping[str, str]  # by the weight's name, as safetensors spells them

_FLOATS = {"BF16", "F16", "F32"}
_PARTS = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj", "w1", "w3"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
}
_HEAD = re.compile(r"(^|\.)(lm_head|shared_head\.(head|output))\.")


def is_quantised(spec: Any) -> bool:
    """As against quantised on loading, which the user asked for."""
    models = (spec.target_model_config, spec.draft_model_config)
    configs = (each for model in models for each in (model.hf_config, model.hf_text_config))
    return any(getattr(each, "quantization_config", None) for each in configs)


def types_of(spec: Any, loader: Any) -> dict[str, str]:
    """Those of the draft's own weights."""
    from safetensors import SafetensorError, safe_open

    types = {}
    for path in _files(spec.draft_model_config, loader):
        # A broken file is a stray one, or the target would not have loaded.
        with suppress(SafetensorError), safe_open(path, "pt") as file:
            types.update({name: file.get_slice(name).get_dtype() for name in file.keys()})  # noqa: SIM118
    return {name: types[name] for name in speculation.own_weights(spec, types)}


def _files(draft: Any, loader: Any) -> list[Path]:
    if os.path.isdir(draft.model):
        return list(Path(draft.model).glob("*.safetensors"))
    if hasattr(loader, "get_all_weights") and hasattr(loader, "Source"):  # the default loader
        asked = {"model_name_or_path": draft.model, "revision": draft.revision, "subfolder": None}
        asked.update(fall_back_to_pt=True, allow_patterns_overrides=None)
        found = loader._prepare_weights(**accepted(loader._prepare_weights, asked))[1]
        return [Path(each) for each in found if each.endswith(".safetensors")]
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a hub id
        cache = loader.load_config.download_dir
        config = try_to_load_from_cache(draft.model, "config.json", cache, draft.revision)
        return list(Path(config).parent.glob("*.safetensors")) if isinstance(config, str) else []
    return []


def is_plain(prefix: str, types: Types) -> bool:
    """A layer whose name is not found is taken to be as all the others are."""
    return _are_floats(names_of(prefix, types) or list(types), types)


def name_if_quantised(prefix: str, types: Types) -> str | None:
    """The checkpoint's name for the layer, or for its first part. A list of layers goes by that."""
    names = names_of(prefix, types)
    if not names or any(each.endswith(".weight") and types[each] in _FLOATS for each in names):
        return None
    path, experts, _ = names[0].rpartition(".")[0].partition(".experts")
    return path + experts


def has_plain_head(types: Types) -> bool:
    return _are_floats(list(filter(_HEAD.search, types)), types)


def names_of(prefix: str, types: Types) -> list[str]:
    """Names differ between a checkpoint and a model in their beginnings, so their ends decide."""
    *parents, leaf = prefix.split(".")
    leaves = (leaf, *_PARTS.get(leaf, ()))
    ends = [f".{parent}.{each}." for parent in parents[-1:] for each in leaves]
    for wanted in (ends, [f".{each}." for each in leaves]):
        if stored := [name for name in types if any(end in f".{name}" for end in wanted)]:
            return stored
    return []


def _are_floats(names: list[str], types: Types) -> bool:
    return bool(names) and all(types[name] in _FLOATS and "scale" not in name for name in names)


def is_quantising(method: Any) -> bool:
    return method is not None and "Unquantized" not in type(method).__name__


@contextmanager
def choosing(quant: Any, choose: Function) -> Iterator[None]:
    """Has `choose(stock, layer, prefix)` give each layer its method, where `stock` is vLLM's way.

    On the class, because some drafts make a quantisation config of their own.
    """
    quant_class = type(quant)
    stock, is_its_own = quant_class.get_quant_method, "get_quant_method" in vars(quant_class)

    def get_quant_method(config: Any, layer: Any, prefix: str = "", *args: Any, **more: Any) -> Any:
        if args or more:  # vllm-ascend's experts, which take no method but its own
            return stock(config, layer, prefix, *args, **more)
        return choose(partial(stock, config), layer, prefix)

    quant_class.get_quant_method = get_quant_method
    try:
        yield
    finally:
        if is_its_own:
            quant_class.get_quant_method = stock
        else:
            del quant_class.get_quant_method
