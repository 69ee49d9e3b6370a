"""Keeps GPT-J pairing away from MRoPE's Triton kernel, which pairs as NeoX whatever it is told."""

from __future__ import annotations

import importlib
import importlib.util
import os
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from types import ModuleType
from typing import Any

from rope_shim.core.errors import StandDown
from rope_shim.core.packages import locate
from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary import reference
from rope_shim.rotary.sections import frequency_axes

MODULE = "vllm.model_executor.layers.rotary_embedding.mrope"


def apply(target: Target) -> None:
    if releases.accepts(target.module.triton_mrope, "is_neox_style"):
        raise StandDown("this build's kernel takes the pairing")

    @target.wrap("MRotaryEmbedding.forward_cuda")
    def by_pairing(original: Function, rope: Any, positions: Any, *args: Any, **kwargs: Any) -> Any:
        if rope.is_neox_style or positions.ndim == 1:
            return original(rope, positions, *args, **kwargs)
        return rope.forward_native(positions, *args, **kwargs)


@testbed.vllm_context()
def probe() -> Finding:
    if not locate(MODULE) or not locate("triton.language"):
        raise NotApplicable("there is no Triton kernel for MRoPE here")
    sections = [2, 3, 3]
    rope = testbed.make_rope(16, 64, {"mrope_section": sections}, neox=False)
    positions, query = testbed.spread_positions(64, 3, 2), testbed.noise(2, 32)
    freqs, axes = reference.frequencies(16, 10000), frequency_axes(sections)
    want = reference.rotate(query, positions, freqs, 16, neox=False, axes=axes)
    with _runnable_kernel():
        got, _ = rope.forward_cuda(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))


def _runnable_kernel() -> AbstractContextManager[None]:
    if testbed.device().type != "cpu":
        return nullcontext()
    module = importlib.import_module(MODULE)
    if releases.accepts(module.triton_mrope, "is_neox_style"):
        raise NotApplicable("this kernel takes the pairing, and needs a GPU to run")
    return testbed.replaced(module, "triton_mrope", _interpreted_copy().triton_mrope)


@lru_cache(maxsize=1)
def _interpreted_copy() -> ModuleType:
    """With no GPU, vLLM defines its kernels on a placeholder. This copy is interpreted."""
    from unittest import mock

    triton, language = map(importlib.import_module, ("triton", "triton.language"))
    spec = importlib.util.spec_from_file_location(f"{MODULE}_interpreted", locate(MODULE))
    assert spec and spec.loader  # noqa: PT018
    copy = importlib.util.module_from_spec(spec)
    real_triton = mock.patch.multiple("vllm.triton_utils", triton=triton, tl=language)
    with real_triton, mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        spec.loader.exec_module(copy)
    return copy
