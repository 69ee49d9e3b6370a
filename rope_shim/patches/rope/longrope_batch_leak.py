"""Chooses LongRoPE's table for each request, where vLLM chooses one for the whole batch.

Positions alone cannot part two requests when the second carries on where the first ends. So
before each forward pass, outside any compiled or captured graph, the batch's own boundaries are
written to a buffer of the rope's, and they are wiped after it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from rope_shim.compat import features
from rope_shim.compat.serving import served_length
from rope_shim.core.errors import StandDown
from rope_shim.core.log import logger
from rope_shim.core.swaps import Function, Target
from rope_shim.host.device import current_device
from rope_shim.patches import _longrope
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary.runs import run_reaches

_ropes: weakref.WeakSet[Any] = weakref.WeakSet()


def apply(target: Target) -> None:
    if current_device() == "tpu":
        raise StandDown("its writes outside the compiled graphs would make XLA compile again")
    _longrope.require_stock_forward(target)
    target.wrap(f"{_longrope.CLASS}.forward")(_table_per_request)

    @target.wrap(f"{_longrope.CLASS}.__init__")
    def with_buffer(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        _add_buffer(rope)
        if rope in _ropes:
            target.acted(changes_keys=True, rope=rope)


def apply_to_context(target: Target) -> None:
    target.wrap("set_forward_context")(_mark_requests)


def _add_buffer(rope: Any) -> None:
    trained, longest = rope.original_max_position_embeddings, rope.max_position_embeddings
    served = served_length()
    if (
        min(longest, served or longest) <= trained
        or getattr(rope, "_use_long_table", None) is not None
    ):
        return  # only one table is ever used
    starts = rope.long_short_cos_sin_cache.new_zeros(longest + 1, dtype=torch.bool)
    rope.register_buffer("_request_starts", starts, persistent=False)
    _ropes.add(rope)
    if served:
        _warn_of_mixed_tables(trained)


@cache
def _warn_of_mixed_tables(trained: int) -> None:
    logger.warning(
        "LongRoPE: a request that grows past %d tokens, by generating or by chunked prefill, "
        "keeps keys made with the short table. ROPE_SHIM_ENABLE=rope.longrope-fixed-table "
        "uses the long table throughout, which changes the output for short prompts",
        trained,
    )


def _table_per_request(
    original: Function, rope: Any, positions: Any, query: Any, key: Any = None, offsets: Any = None
) -> Any:
    marks = getattr(rope, "_request_starts", None)
    if marks is None or positions.ndim != 1:
        return original(rope, positions, query, key, offsets)
    # The last mark is never set, and stands for every token beyond the buffer.
    tokens = torch.arange(positions.shape[0], device=positions.device).clamp(max=len(marks) - 1)
    starts = marks.to(positions.device)[tokens]
    use_long = run_reaches(positions, starts, rope.original_max_position_embeddings)
    return _longrope.with_table(original, rope, use_long, positions, query, key, offsets)


def _mark_requests(original: Function, *args: Any, **kwargs: Any) -> Any:
    context = original(*args, **kwargs)
    if not _ropes:
        return context
    metadata = args[0] if args else kwargs.get("attn_metadata")
    if isinstance(metadata, dict):  # one entry per layer
        metadata = next(iter(metadata.values()), None)
    starts = getattr(metadata, "query_start_loc", None)
    return _marked(context, starts) if isinstance(starts, torch.Tensor) else context


@contextmanager
def _marked(context: Any, starts: torch.Tensor) -> Iterator[Any]:
    buffers = [rope._request_starts for rope in _ropes]
    with torch.inference_mode():
        starts = starts.long().cummax(0).values  # some runners pad with -1 or 1
        for marks in buffers:
            inside = starts * (starts < len(marks) - 1)
            # Not `index_fill_`, which on an NPU reads each index on the host.
            marks.scatter_(0, inside.to(marks.device), True)
    try:
        with context as entered:
            yield entered
    finally:
        with torch.inference_mode():
            for marks in buffers:
                marks.zero_()


def probe() -> Finding:
    from rope_shim.probing.fixtures import ropes, testbed

    with testbed.vllm_context() as config:
        if features.longrope_chooses_one_table(features.rotary_module()):
            raise NotApplicable("this release chooses one table when it starts")
        ropes.require_vllms_longrope()
        rope, edge = ropes.build(ropes.LONGROPE), ropes.LONGROPE.trained
        batches = (
            [range(5, 9), range(edge + 9, edge + 10)],
            [range(edge - 1, edge), range(edge, edge + 1)],
            [range(edge + 1), range(edge)],
        )
        return Finding.measured(max(ropes.batch_error(rope, config, each) for each in batches))
