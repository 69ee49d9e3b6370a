"""The probes of the `mrope.` patches."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

import torch

from rope_shim.compat import features, plugins
from rope_shim.core.packages import locate
from rope_shim.harness import vendors, world
from rope_shim.harness.stubs import replaced
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm, reference
from rope_shim.probing.fixtures import media, mrope_kernels, ropes
from rope_shim.probing.reference.scaling import Spec


@in_vllm()
def yarn_ramp() -> Finding:
    _require_native_yarn()
    return ropes.measure(_build_over_truncate_crash(), ropes.MROPE_YARN)


@in_vllm()
def yarn_truncate() -> Finding:
    _require_native_yarn()
    with defect_if_raises(AttributeError, TypeError):
        ropes.build(ropes.MROPE_YARN)
        ropes.build(ropes.MROPE_YARN.but(truncate=False))
    return Finding.check(True, "builds, with and without `truncate`")


@in_vllm()
def yarn_missing() -> Finding:
    rope = _build_over_truncate_crash()
    if getattr(rope, "mrope_section", None) and hasattr(rope, "scaling_factor"):
        return Finding.check(True, "this release's MRoPE has its own YaRN")  # see mrope.yarn-ramp
    with defect_if_raises(RuntimeError):
        return ropes.measure(rope, ropes.MROPE_YARN)


def _require_native_yarn() -> None:
    if not features.mrope_has_yarn(features.rotary_module()):
        raise NotApplicable("this release's MRoPE has no YaRN")


def _build_over_truncate_crash() -> Any:
    with replaced(features.rotary_module().MRotaryEmbedding, "truncate", True):
        return ropes.build(ropes.MROPE_YARN)


@in_vllm()
def triton_gptj() -> Finding:
    if not locate(mrope_kernels.MODULE) or not locate("triton.language"):
        raise NotApplicable("there is no Triton kernel for MRoPE here")
    vendors.leave_to(plugins.KUNLUN)
    spec = Spec(16, 64, {"mrope_section": [2, 3, 3]}, neox=False)
    rope = ropes.build(spec)
    with mrope_kernels.runnable_triton_kernel():
        return Finding.measured(
            ropes.error(rope.forward_cuda, spec, world.spread_positions(64, 3, 2), 64)
        )


def fused_cpu() -> Finding:
    return mrope_kernels.measure_fused()


def fused_gpu() -> Finding:
    vendors.leave_to(plugins.KUNLUN)
    return mrope_kernels.measure_fused()


@in_vllm()
def ernie_dispatch() -> Finding:
    if not locate(name := f"{features.ROTARY}.ernie45_vl_rope"):
        raise NotApplicable("this release has no ERNIE-4.5-VL")
    build = importlib.import_module(name).Ernie4_5_VLRotaryEmbedding
    rope = build(32, 32, 64, 10000, False, torch.float32, mrope_section=[6, 6, 4])
    positions, query = world.spread_positions(64, 3, 8), world.noise(8, 64)
    axes = [1, 2] * 6 + [0] * 4  # height and width take turns, and time comes last
    freqs = reference.frequencies(32, 10000)
    want = reference.rotate(query, positions, freqs, 32, neox=False, axes=axes)
    with defect_if_raises(TypeError):
        got, _ = rope.forward_cpu(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))


def stray_tokens() -> Finding:
    with world.vllm_context(), torch.device("cpu"), defect_if_raises(IndexError):
        for tokens in ([7, 8, media.START], [7, media.START, media.IMAGE, media.END, 8]):
            if media.positions_of(tokens) != [list(range(len(tokens)))] * 3:
                return Finding.check(False, "text that mentions a vision token is misnumbered")
            with suppress(NotApplicable):
                found = media.hunyuan().get_xdrope_input_positions(tokens, [])
                if found.tolist() != [list(range(len(tokens)))] * 4:
                    return Finding.check(False, "XD-RoPE misnumbers text that holds a marker")
    return Finding.check(True, "text that mentions a vision token is numbered as text")


@in_vllm()
def interleaved_compile() -> Finding:
    mrope = getattr(features.rotary_module(), "mrope", None)
    if not hasattr(mrope, "apply_interleaved_rope"):
        raise NotApplicable("this release has no interleaved MRoPE")

    def interleave(table: Any) -> Any:
        return getattr(mrope, "apply_interleaved_rope")(table, [24, 20, 20])  # noqa: B009

    table = world.noise(3, 8192, 64).bfloat16()
    torch.compiler.reset()
    share = float((torch.compile(interleave)(table) != interleave(table)).float().mean())
    return Finding.measured(share, 0, f"{share:.1%} of compiled values differ from eager ones")
