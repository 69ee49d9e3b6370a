"""Drives vllm-ascend's ropes as its runner does, and measures them. For the probes."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from rope_shim.core.errors import describe
from rope_shim.core.packages import locate
from rope_shim.patches import releases, testbed
from rope_shim.patches.ascend import vendor
from rope_shim.probing import Finding, NotApplicable
from rope_shim.probing.finding import LIMIT
from rope_shim.rotary import reference
from rope_shim.rotary.sections import frequency_axes

# This width keeps the vendor off its op that remembers a table, so a probe leaves no trace.
HEAD, LENGTH, CAPACITY, THETA, SECTIONS = 128, 64, 8, 10000, [16, 24, 24]
_STATE = "_cos _sin _cos_slice _sin_slice _cos_sin_cache _cos_cache _sin_cache".split()
Cases = dict[str, Callable[[], float]]


def require_chip(*, on_310p: bool) -> None:
    if vendor.is_310p() != on_310p:
        raise NotApplicable(f"{'only' if on_310p else 'not'} for the 310P")


def plain_faults() -> Cases:
    cases = _shared_faults(run_plain)
    if _has_310p_ops():  # before then, these two go to the op that remembers
        cases["GPT-J pairing"] = partial(run_plain, neox=False)
        cases["a vision model"] = partial(run_plain, vision=True)
    return cases


def mrope_faults() -> Cases:
    return {"GPT-J pairing": partial(run_mrope, neox=False), **_shared_faults(run_mrope)}


def _shared_faults(run: Callable[..., float]) -> Cases:
    return {
        "a second rope": partial(run, second=True),
        "drafting": partial(run, moved=7, drafting=True),
        "no key": partial(run, with_key=False),
        "no tokens": partial(run, tokens=0),
        "an outgrown buffer": partial(run, tokens=CAPACITY + 1),
    }


def worst(cases: Cases) -> Finding:
    """The largest error, or a failure if any case crashes, with the names of the faulty ones."""
    importlib.import_module(vendor.OPS)  # a failure here is not one of the faults
    errors, crashes = {}, {}
    for name, run in cases.items():
        try:
            errors[name] = run()
        except (RuntimeError, AttributeError, AssertionError, TypeError) as error:
            crashes[name] = describe(error)
    faulty = [*(name for name, error in errors.items() if not error <= LIMIT), *crashes]
    if crashes:
        return Finding.check(False, f"{', '.join(faulty)}; {next(iter(crashes.values()))}")
    return Finding.measured(max(errors.values()), detail=", ".join(faulty))


@contextmanager
def fresh_worker(*, speculating: bool = False) -> Iterator[Any]:
    """vllm-ascend's rotary module as a new worker has it. Its state is put back afterwards."""
    with ExitStack() as stack:
        config = stack.enter_context(testbed.vllm_context("all"))
        stack.enter_context(testbed.forward_pass(is_draft_model=False, flash_comm_v1_enabled=False))
        ops = importlib.import_module(vendor.OPS)
        swaps: list[tuple[Any, str, Any]] = [(ops, name, None) for name in _STATE]
        if _has_310p_ops():
            ops_310p = importlib.import_module(vendor.OPS_310P)
            swaps += [(ops_310p, name, None) for name in ("_mrope_cos_slice", "_mrope_sin_slice")]
        if speculating:
            swaps.append((config, "speculative_config", SimpleNamespace(method="eagle")))
        for swap in swaps:
            stack.enter_context(testbed.replaced(*swap))
        yield ops


def plain_class() -> Any:
    if _has_310p_ops():
        return importlib.import_module(vendor.OPS_310P).AscendRotaryEmbedding310
    return importlib.import_module(vendor.OPS).AscendRotaryEmbedding


def mrope_class() -> Any:
    if _has_310p_ops():
        ops_310p = importlib.import_module(vendor.OPS_310P)
        stock = releases.rotary_module().MRotaryEmbedding
        return getattr(ops_310p, "AscendMRotaryEmbedding310", stock)
    return importlib.import_module(vendor.OPS).AscendMRotaryEmbedding


def prepare_mrope(rope: Any, positions: torch.Tensor) -> None:
    if rope.__module__ == vendor.OPS_310P:
        runner = SimpleNamespace(model=rope, max_num_tokens=CAPACITY)
        ops_310p = importlib.import_module(vendor.OPS_310P)
        ops_310p.prepare_mrope_cos_sin_slices_from_runner(runner, positions)


def allocate_buffer(ops: Any, width: int, dtype: torch.dtype) -> None:
    ops._cos, ops._sin = torch.zeros(2, 1, CAPACITY, 1, width, dtype=dtype)


def run_plain(*, vision: bool = False, drafting: bool = False, **case: Any) -> float:
    with fresh_worker(speculating=drafting) as ops, ExitStack() as stack:
        cls = plain_class()
        if drafting and hasattr(cls, "set_rope_position_flag_310p"):
            stack.enter_context(testbed.replaced(cls, "_is_drafting_update_enabled", True))
        if not vision:
            allocate_buffer(ops, HEAD, case.get("dtype", torch.float16))
        return _run(cls, lambda rope, positions: ops.update_cos_sin(positions), None, **case)


def run_mrope(*, drafting: bool = False, **case: Any) -> float:
    with fresh_worker(speculating=drafting):
        build = partial(mrope_class(), mrope_section=SECTIONS)
        return _run(build, prepare_mrope, frequency_axes(SECTIONS), **case)


def _run(
    build: Callable[..., Any],
    prepare: Callable[[Any, torch.Tensor], None],
    axes: list[int] | None,
    *,
    neox: bool = True,
    dtype: torch.dtype = torch.float16,
    tokens: int = 5,
    with_key: bool = True,
    second: bool = False,
    moved: int = 0,
) -> float:
    first = rope = build(HEAD, HEAD, LENGTH, THETA, neox, dtype)
    if second:
        rope = build(HEAD, HEAD, LENGTH, 100, neox, dtype)
    for count in (1, tokens):  # the first pass may size the vendor's buffer
        positions = testbed.spread_positions(LENGTH - moved, *((3,) if axes else ()), count)
        prepare(first, positions)
    positions += moved
    query = testbed.noise(tokens, 2 * HEAD).to(dtype)
    freqs = reference.frequencies(HEAD, rope.base)
    want = reference.rotate(query, positions, freqs, HEAD, neox=neox, axes=axes)
    results = rope(positions, query.clone(), query.clone() if with_key else None)
    return max(reference.relative_error(got, want) for got in results[: 1 + with_key])


def _has_310p_ops() -> bool:
    return vendor.is_310p() and locate(vendor.OPS_310P) is not None
