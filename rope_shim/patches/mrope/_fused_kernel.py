"""Eager MRoPE through vLLM's fused kernel for plain RoPE: what the CPU and GPU patches share."""

from __future__ import annotations

import importlib
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import _fused
from rope_shim.patches.mrope import _pass_table


def install(target: Target) -> None:
    mrope_class = target.module.MRotaryEmbedding

    @target.wrap("MRotaryEmbedding.__init__")
    def choose_path(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        # A subclass may have maths of its own.
        rope._fused = type(rope) is mrope_class and _fused.wants_kernel(rope)
        if rope._fused:
            importlib.import_module("vllm._custom_ops")  # loads the kernels
            importlib.import_module("vllm.forward_context")
            _fused.prepare(_pass_table.BACKEND, rope)
            target.acted(changes_keys=False, rope=rope)

    target.wrap("MRotaryEmbedding.forward")(_pass_table.forward)
