"""On the Transformers back end, has each request choose its own LongRoPE or dynamic NTK table.

Transformers chooses by the largest position in a call, and vLLM puts many requests in one.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import TRAINED

_BY_LENGTH = {"dynamic", "longrope"}


def apply(target: Target) -> None:
    @target.wrap("Base.init_parameters")
    def by_request(original: Function, host: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        for rope in filter(_goes_by_length, module.modules()):
            if "forward" not in vars(rope):
                rope.forward = partial(_forward, rope.forward, _trained_length(rope.config))
                target.acted(changes_keys=True, what="a table for each request")
        return original(host, module, *args, **kwargs)


def _goes_by_length(module: Any) -> bool:
    kinds = getattr(module, "rope_type", None)
    if not (kinds and hasattr(module, "max_seq_len_cached")):
        return False
    return bool(_BY_LENGTH & set(kinds.values() if isinstance(kinds, dict) else [kinds]))


def _trained_length(config: Any) -> int:
    """Up to which every one of its ropes keeps its first table."""
    lengths = [each.get(TRAINED) for each in _parsed.read(config).values()]
    lengths += [getattr(config, TRAINED, None), config.max_position_embeddings]
    return int(min(filter(None, lengths)))


def _forward(
    forward: Function, trained: int, x: Any, position_ids: Any, *args: Any, **kw: Any
) -> Any:
    if _is_in_a_graph(position_ids) or position_ids.shape[:-1] != (1,):
        return forward(x, position_ids, *args, **kw)
    positions = position_ids[0].cpu()
    if positions.max() < trained - 1:
        return forward(x, position_ids, *args, **kw)
    tables = forward(x, position_ids.clamp(max=trained - 2), *args, **kw)
    for first, end in _requests(positions):
        if positions[end - 1] >= trained - 1:
            forward(x, position_ids[:, :1] * 0, *args, **kw)  # it keeps the highest base until then
            own = forward(x, position_ids[:, first:end], *args, **kw)
            for whole, part in zip(tables, own) if isinstance(own, tuple) else [(tables, own)]:
                whole[:, first:end] = part
    return tables


def _is_in_a_graph(positions: Any) -> bool:
    """Which cannot wait for the positions to reach the host."""
    if torch.compiler.is_compiling():
        return True
    device = getattr(torch, positions.device.type, None)
    return bool(getattr(device, "is_current_stream_capturing", bool)())


def _requests(positions: Any) -> list[tuple[int, int]]:
    """One starts where the positions jump, and wherever else the runner says so."""
    from vllm import forward_context

    metadata = getattr(forward_context._forward_context, "attn_metadata", None)
    if isinstance(metadata, dict):  # one entry per layer
        metadata = next(iter(metadata.values()), None)
    told = getattr(metadata, "query_start_loc", torch.empty(0))
    jumps = (positions.diff() != 1).nonzero().flatten() + 1
    starts = sorted(n for n in {0, *jumps.tolist(), *told.tolist()} if 0 <= n < len(positions))
    return list(zip(starts, [*starts[1:], len(positions)]))
