"""Chooses LongRoPE's table for each request, where vLLM chooses one for the whole batch.

A chunk's positions show neither where a request ends nor how long its prompt is. So before each
forward pass, outside any compiled or captured graph, the runner's own figures are written to a
buffer of the rope's, and they are wiped after it. `_longrope_requests.py` has the scheduler's part.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from rope_shim.compat.get_rope import Phase, on_get_rope
from rope_shim.compat.serving import served_length
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.host.device import current_device
from rope_shim.patches import _longrope
from rope_shim.patches.rope._longrope_requests import (
    apply_to_hashes,
    apply_to_v0_engine,
    apply_to_v1_engine,
    apply_to_v1_front_end,
)
from rope_shim.rotary.runs import run_reaches

__all__ = ["apply_to_hashes", "apply_to_v0_engine", "apply_to_v1_engine", "apply_to_v1_front_end"]

# A request's first token in this step or, where the prompts' lengths are known, each token's table.
_START, _LONG, _SHORT = 1, 2, 3
_RUNNER_DEPTH = 8  # calls between a runner and `set_forward_context`
_ropes: weakref.WeakSet[Any] = weakref.WeakSet()


def apply(target: Target) -> None:
    if current_device() == "tpu":
        raise StandDown("its writes outside the compiled graphs would make XLA compile again")
    _longrope.require_stock_forward(target)
    target.wrap(f"{_longrope.CLASS}.forward")(partial(_table_per_request, target.patch_id))
    on_get_rope(target, _longrope.tell_apart_by_length, Phase.MATHS)

    @target.wrap(f"{_longrope.CLASS}.__init__")
    def with_buffer(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        _add_buffer(rope, target.patch_id)
        if rope in _ropes:
            trained = rope.original_max_position_embeddings
            what = f"a table for each request, and a short one ends at {trained:,} tokens"
            target.acted(changes_keys=True, rope=rope, what=what, values=trained)


def apply_to_context(target: Target) -> None:
    target.wrap("set_forward_context")(_mark_requests)


def _add_buffer(rope: Any, patch_id: str) -> None:
    trained, longest = rope.original_max_position_embeddings, rope.max_position_embeddings
    if (
        min(longest, served_length() or longest) <= trained
        or getattr(rope, "_use_long_table", None) is not None
    ):
        return  # only one table is ever used
    if hasattr(rope, "_request_marks"):
        return  # this build chooses for each request already
    rope._marked_by = patch_id
    marks = rope.long_short_cos_sin_cache.new_zeros(longest + 1, dtype=torch.uint8)
    rope.register_buffer("_request_marks", marks, persistent=False)
    _ropes.add(rope)


def _table_per_request(
    patch_id: str,
    original: Function,
    rope: Any,
    positions: Any,
    query: Any,
    key: Any = None,
    offsets: Any = None,
) -> Any:
    marks = getattr(rope, "_request_marks", None)
    if marks is None or rope._marked_by != patch_id or positions.ndim != 1:
        return original(rope, positions, query, key, offsets)
    # The last mark is never set, and stands for every token beyond the buffer.
    tokens = torch.arange(positions.shape[0], device=positions.device).clamp(max=len(marks) - 1)
    marks, trained = marks.to(positions.device)[tokens], rope.original_max_position_embeddings
    use_long = run_reaches(positions, marks == _START, trained)
    use_long = torch.where(marks >= _LONG, marks == _LONG, use_long)
    return _longrope.with_table(original, rope, use_long, positions, query, key, offsets)


def _mark_requests(original: Function, *args: Any, **kwargs: Any) -> Any:
    context = original(*args, **kwargs)
    if not _ropes:
        return context
    metadata = args[0] if args else kwargs.get("attn_metadata")
    if isinstance(metadata, dict):  # one entry per layer
        metadata = next(iter(metadata.values()), None)
    starts, runner, lengths = getattr(metadata, "query_start_loc", None), _v1_runner(), None
    if runner is not None and metadata is not None:
        batch = runner.input_batch
        lengths = torch.as_tensor(batch.num_prompt_tokens[: batch.num_reqs], device="cpu")
        if not torch.is_tensor(starts):  # FlashInfer's metadata has none
            starts = getattr(runner, "query_start_loc_cpu", None)
            starts = runner.query_start_loc.cpu if starts is None else starts
    return _marked(context, starts, lengths) if torch.is_tensor(starts) else context


def _v1_runner() -> Any:
    """Whichever is calling, a vendor's too, if it has requests."""
    frame: Any = sys._getframe(2)
    for _ in range(_RUNNER_DEPTH):
        owner = frame.f_locals.get("self")
        batch: Any = getattr(owner, "__dict__", {}).get("input_batch")
        has_starts = hasattr(owner, "query_start_loc") or hasattr(owner, "query_start_loc_cpu")
        if has_starts and hasattr(batch, "num_prompt_tokens") and batch.num_reqs:
            return owner
        if (frame := frame.f_back) is None:
            break
    return None


@contextmanager
def _marked(context: Any, starts: torch.Tensor, lengths: Any) -> Iterator[Any]:
    ropes = list(_ropes)
    with torch.inference_mode():
        starts = starts.long().cummax(0).values  # some runners pad with -1 or 1
        for rope in ropes:
            _write(rope, starts.to(rope._request_marks.device), lengths)
    try:
        with context as entered:
            yield entered
    finally:
        with torch.inference_mode():
            for rope in ropes:
                rope._request_marks.zero_()


def _write(rope: Any, starts: torch.Tensor, lengths: Any) -> None:
    marks = rope._request_marks
    if lengths is None or len(lengths) >= len(starts):  # a step's positions must then decide
        # Not `index_fill_`, which on an NPU reads each index on the host.
        marks.scatter_(0, starts * (starts < len(marks) - 1), _START)
        return
    tables = torch.where(lengths > rope.original_max_position_embeddings, _LONG, _SHORT)
    tokens = torch.arange(len(marks) - 1, device=marks.device)
    requests = torch.searchsorted(starts[1 : len(lengths)].contiguous(), tokens, right=True)
    marks[:-1] = tables.to(marks.device, marks.dtype)[requests]
