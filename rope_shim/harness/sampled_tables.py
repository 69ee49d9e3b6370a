"""Lets vLLM's own code build tables of any length in little memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.core.swaps import Function

LARGE = 2**14
_ROW_BY_ROW = ("einsum", "outer", "cos", "sin", "mul", "div", "__truediv__", "to", "cat")


class SampledTables(TorchFunctionMode):  # type: ignore[misc]
    """Works out only the wanted rows of a long table.

    Such a table keeps its true shape. Its other rows are never written, so they take no memory.
    An operation that is not known to go row by row runs in full, which is right for those rows too.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        super().__init__()
        self._positions = torch.tensor(positions, dtype=torch.float64)

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") in _ROW_BY_ROW:
            operands = args[0] if function is torch.cat else args
            if any(hasattr(each, "wanted_rows") for each in operands):
                return _on_wanted_rows(function, operands, args, kwargs)
        result = function(*args, **kwargs)
        if function is torch.arange and result.is_floating_point() and len(result) > LARGE:
            result.wanted_rows = torch.isin(result, self._positions).nonzero().flatten()
        return result


def _on_wanted_rows(function: Function, operands: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    picked = [each[each.wanted_rows] if hasattr(each, "wanted_rows") else each for each in operands]
    first = next(each for each in operands if hasattr(each, "wanted_rows"))
    rows, length = first.wanted_rows, len(first)
    if function is not torch.cat:
        values = function(*picked, **kwargs)
    else:
        values = function(picked, *args[1:], **kwargs)
        if (args[1] if len(args) > 1 else kwargs.get("dim", 0)) == 0:  # one table after another
            parts, length = [], 0
            for each in operands:
                parts.append(length + getattr(each, "wanted_rows", torch.arange(len(each))))
                length += len(each)
            rows = torch.cat(parts)
    table = values.new_empty(length, *values.shape[1:])
    table[rows] = values
    table.wanted_rows = rows
    return table
