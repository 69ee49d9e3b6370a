"""The rope of a model that vLLM runs through its Transformers backend, with no `get_rope`."""

from __future__ import annotations

from typing import Any

import torch


class TransformersRope:
    """Makes one of transformers' rotary modules, which gives cos and sin, act as vLLM's do."""

    def __init__(self, module: Any, layer_type: str | None, head_size: int, neox: bool) -> None:
        self._module, self._head_size, self.is_neox_style = module, head_size, neox
        self._layer = (layer_type,) if isinstance(module.rope_type, dict) else ()

    @staticmethod
    def fits(module: Any) -> bool:
        return hasattr(module, "max_seq_len_cached") and hasattr(module, "rope_type")

    def __call__(self, positions: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> Any:
        # The module goes by the longest position it has seen, so each is given alone, in order.
        turns: list[Any] = [None] * positions.shape[-1]
        for token in positions.reshape(-1, len(turns)).amax(0).argsort().tolist():
            turn = self._module(query, positions[..., None, token : token + 1], *self._layer)
            turns[token] = (torch.complex(*turn) if isinstance(turn, tuple) else turn).flatten()
        table = _once_per_pair(torch.stack(turns))

        heads, pairs = query.reshape(len(table), -1, self._head_size).clone(), table.shape[-1]
        real = slice(0, pairs) if self.is_neox_style else slice(0, 2 * pairs, 2)
        imag = slice(pairs, 2 * pairs) if self.is_neox_style else slice(1, 2 * pairs, 2)
        turned = torch.complex(heads[..., real], heads[..., imag]) * table[:, None]
        heads[..., real], heads[..., imag] = turned.real, turned.imag
        return heads.view_as(query), key


def _once_per_pair(table: torch.Tensor) -> torch.Tensor:
    """Most modules give each angle twice, in two halves or side by side."""
    for first, second in (table.chunk(2, -1), (table[:, ::2], table[:, 1::2])):
        if first.equal(second):
            return first
    return table
