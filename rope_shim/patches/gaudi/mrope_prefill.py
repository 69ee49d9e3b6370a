"""Lays out a prefill's MRoPE positions where vllm-gaudi's runner cannot.

It sizes a batch of several prompts as though there were one axis. Before 0.14.1 it also has no
positions for tokens that a preempted request had generated.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target

_METHOD = "_align_and_pad_mrope_positions"


def apply(target: Target) -> None:
    if not hasattr(target.module.HPUModelRunner, _METHOD):
        raise StandDown("this runner has no MRoPE")

    @target.wrap(f"HPUModelRunner.{_METHOD}")
    def laid_out(
        original: Function,
        runner: Any,
        req_ids: list[str],
        context_lens: list[int],
        query_lens: list[int],
        bucketing: tuple[int, int],
        padding_gen: int,
    ) -> Any:
        rows, length = bucketing
        requests = [runner.requests[each] for each in req_ids]
        spans = [(int(a), int(a) + int(b)) for a, b in zip(context_lens, query_lens)]
        fit = (end <= each.mrope_positions.shape[1] for each, (_, end) in zip(requests, spans))
        if rows == 1 and all(fit):
            return original(runner, req_ids, context_lens, query_lens, bucketing, padding_gen)
        batch = torch.full((3, rows * length), padding_gen, dtype=torch.int32, device="cpu")
        at = 0
        for request, (start, end) in zip(requests, spans):
            batch[:, at : at + end - start] = _positions(request, start, end)
            at += end - start if rows == 1 else length
        return batch


def _positions(request: Any, start: int, end: int) -> Any:
    """Past the prompt, all three axes count on from the request's offset."""
    known = request.mrope_positions
    first_new = max(start, known.shape[1])
    if end <= first_new:
        return known[:, start:end]
    generated = torch.arange(first_new, end, device="cpu") + int(request.mrope_position_delta)
    return torch.cat((known[:, start:], generated.expand(3, -1)), dim=1)
