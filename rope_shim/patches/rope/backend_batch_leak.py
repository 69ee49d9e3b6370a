"""On the Transformers back end, has each request choose its own LongRoPE or dynamic NTK table.

Transformers chooses by the largest position in a call, and vLLM puts many requests in one.
"""

from __future__ import annotations

from dataclasses import dataclass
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
                rope.forward = ByRequest(rope.forward, _trained_length(rope.config))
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


@dataclass(frozen=True)
class ByRequest:
    """Takes the place of a rope's `forward`."""

    forward: Function
    trained: int

    def __call__(self, x: Any, position_ids: Any, *args: Any, **kwargs: Any) -> Any:
        def tables_at(positions: Any) -> Any:
            return self.forward(x, positions, *args, **kwargs)

        if _is_in_a_graph(position_ids) or position_ids.shape[:-1] != (1,):
            return tables_at(position_ids)
        positions = position_ids[0].cpu()
        if positions.max() < self.trained - 1:
            return tables_at(position_ids)
        tables = tables_at(position_ids.clamp(max=self.trained - 2))
        for first, end in _requests(positions):
            if positions[end - 1] >= self.trained - 1:
                tables_at(position_ids[:, :1] * 0)  # it keeps the highest base until then
                own = tables_at(position_ids[:, first:end])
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
