"""Finds the code that calls Gaudi's kernel: in official vLLM, Habana's fork, or vllm-gaudi.

The version of a fork says little, so each patch asks the code itself what it does.
"""

from __future__ import annotations

import inspect
from types import ModuleType

from rope_shim.compat.signatures import mentions
from rope_shim.core.swaps import Function

PLUGIN = "vllm_gaudi.ops.hpu_rotary_embedding"


def kernel_callers(module: ModuleType, *, without: tuple[str, ...] = ()) -> dict[str, Function]:
    """The vendor's own functions, by "Class.method". Phi-3's table is another kind: never that."""
    return {
        f"{name}.{method}": inspect.unwrap(vars(rope_class)[method])
        for name, rope_class in vars(module).items()
        if isinstance(rope_class, type) and not any(word in name for word in ("Phi3", *without))
        for method in ("forward_hpu", "forward_oot", "forward")
        if method in vars(rope_class) and mentions(vars(rope_class)[method], "apply_rotary_pos_emb")
    }


def runner_builds_mrope_positions(hpu_model_runner: ModuleType) -> bool:
    """The fork from 1.21."""
    return any("mrope" in name for name in dir(hpu_model_runner.HPUModelRunnerBase))
