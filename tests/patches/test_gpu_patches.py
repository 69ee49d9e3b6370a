"""The two patches that only a GPU gets, applied here by hand."""

from contextlib import contextmanager
from operator import setitem

import pytest
import torch

from rope_shim.compat import features
from rope_shim.core import manifest
from rope_shim.core.packages import find_package
from rope_shim.core.swaps import Swaps, Target
from rope_shim.harness import world
from rope_shim.harness.switches import switched_off
from rope_shim.probing.finding import run_probe

FUSED, INTERLEAVED = map(manifest.builtin().get, ("mrope.fused-gpu", "mrope.interleaved-compile"))


@contextmanager
def applied(patch):
    if not find_package("vllm").within(patch.requires["vllm"]):
        pytest.skip(f"outside the range of {patch.id}")
    swaps, rotary = Swaps(), features.rotary_module()
    patch.load().apply(Target(getattr(rotary, "mrope", rotary), swaps, patch.id, 0))
    try:
        yield
    finally:
        swaps.undo(patch.id)


def test_the_fused_path_takes_few_ops():
    with switched_off("mrope.fused-cpu"):
        with applied(FUSED):
            assert run_probe(FUSED).outcome == "right"
        assert run_probe(FUSED).outcome == "wrong"


def test_a_compiled_graph_has_the_same_values_and_no_strided_write():
    table, sections = world.noise(3, 5, 64), [24, 20, 20]
    mrope = getattr(features.rotary_module(), "mrope", None)

    def compiled():
        calls = []

        def backend(graph, inputs):
            calls.extend(node.target for node in graph.graph.nodes)
            return graph

        def interleave():
            return mrope.apply_interleaved_rope(table, sections)

        torch.compiler.reset()
        return torch.compile(interleave, backend=backend, fullgraph=True)(), setitem in calls

    with applied(INTERLEAVED):
        patched, writes = compiled()
    stock, stock_writes = compiled()
    assert patched.equal(stock)
    assert (stock_writes, writes) == (True, False)
