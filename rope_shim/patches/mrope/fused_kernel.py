"""Eager MRoPE through vLLM's fused kernel for plain RoPE: what the CPU and GPU patches share."""

from __future__ import annotations

import importlib
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import fused, testbed
from rope_shim.patches.mrope import pass_table
from rope_shim.patches.op_count import count_ops
from rope_shim.probing import Finding
from rope_shim.rotary import reference
from rope_shim.rotary.sections import frequency_axes


def install(target: Target) -> None:
    mrope_class = target.module.MRotaryEmbedding

    @target.wrap("MRotaryEmbedding.__init__")
    def choose_path(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        # A subclass may have maths of its own.
        rope._fused = type(rope) is mrope_class and fused.wants_kernel(rope)
        if rope._fused:
            importlib.import_module("vllm._custom_ops")  # loads the kernels
            importlib.import_module("vllm.forward_context")
            fused.prepare(pass_table.BACKEND, rope)

    target.wrap("MRotaryEmbedding.forward")(pass_table.forward)


def measure() -> Finding:
    """Right values from few ops, over the layers of one pass."""
    layers, head, sections = 4, 64, [8, 12, 12]
    with testbed.vllm_context("all"), testbed.forward_pass():
        rope = testbed.make_rope(head, 64, {"mrope_section": sections})
        if testbed.device().type == "cpu" and hasattr(type(rope), "forward_native"):
            # A CUDA build that finds no GPU would still dispatch to Triton.
            rope._forward_method = rope.forward_native
        positions, query = testbed.spread_positions(64, 3, 5), testbed.noise(5, 2 * head)
        inputs = [(query.clone(), query.clone()) for _ in range(layers)]
        with count_ops() as ops:
            results = [rope(positions, *each) for each in inputs]
    freqs = reference.frequencies(head, 10000)
    want = reference.rotate(query, positions, freqs, head, axes=frequency_axes(sections))
    error = max(reference.relative_error(got, want) for result in results for got in result)
    if error > 1e-3:
        return Finding.measured(error, 1e-3)
    per_layer = sum(ops.values()) / layers
    on_kernel = ops["rotary_embedding"] == layers
    # Without a kernel the torch path takes about 12, and vLLM's own at least 17.
    few = on_kernel or (query.is_cpu and per_layer < 15)
    return Finding.check(few, f"{per_layer:g} ops a layer, {'fused' if on_kernel else 'in torch'}")
