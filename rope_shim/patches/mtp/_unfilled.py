"""Tells which of a draft's parameters a checkpoint should have filled, and did not."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

Parts = set[tuple[int, int]]  # offsets and sizes

# These have a sound default, or are worked out after loading.
_OPTIONAL = re.compile(
    r"(^|\.)_?([qkv]|kv|prob)_(scale|zero_point)$|input_(global_)?scale|zero_point|g_idx|"
    r"weight_shape|draft_id_to_target_id|mask_(hidden|embed)|workspace|inv_freq|\.w(13|2)_bias$"
)
_BORROWS = "is_kv_shared_layer"


def unfilled(model: Any, written: Mapping[str, Parts]) -> list[str]:
    found = []
    # These read an earlier layer's keys and values, and some releases build their own all the same.
    borrowers = tuple(
        f"{path}." for path, each in model.named_modules() if getattr(each, _BORROWS, False)
    )
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if parameter.numel() and _is_needed(name, parameter, module):
            parts = written.get(name)
            if name.startswith(borrowers):
                found += [name] * (not parts and "k_norm" not in name)
            elif not parts or _has_gap(name, parameter, module, parts):
                found.append(name)
    return found


def _is_needed(name: str, parameter: Any, module: Any) -> bool:
    if _OPTIONAL.search(name) or parameter.is_meta:
        return False
    method = type(getattr(module, "quant_method", None)).__name__
    if method == "NoneType" or method.startswith("Unquantized") or name.endswith("weight"):
        return True
    # Of a quantised layer's many parameters, only those that every format must be given.
    matrices = (
        each for key, each in module.named_parameters() if key.endswith(("weight", "packed"))
    )
    is_stored_small = any(
        each.element_size() == 1 or not each.is_floating_point() for each in matrices
    )
    return is_stored_small and bool(re.search(r"(weight_packed|weight_scale(_inv)?|scales)$", name))


def _has_gap(name: str, parameter: Any, module: Any, parts: Parts) -> bool:
    """One of a fused layer's matrices, or of an expert's. Padding is no gap."""
    if not name.endswith("weight"):
        return False
    if len(getattr(module, "output_partition_sizes", ())) > 1:
        return bool(sum(size for _, size in parts) < parameter.numel())
    if parameter.ndim == 3 and re.search(r"\.w(13|2)_", name):
        each, filled = parameter.stride(0), [0.0] * len(parameter)
        for at, size in parts:
            for expert in (experts := range(at // each, (at + size - 1) // each + 1)):
                filled[expert] += size / len(experts)
        return not min(filled) > 0.75 * max(filled)  # one of its two matrices would be a half
    return False
