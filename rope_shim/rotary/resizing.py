"""Changes how many rows a rope's own code computes, and nothing else about it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Resizing(TorchFunctionMode):  # type: ignore[misc]
    """Every rope class, a vendor's too, makes its table from one `torch.arange` of positions.

    Giving a class another length instead would move YaRN's ramp, dynamic NTK's base and LongRoPE's
    gain. This way each row that both tables have is the same, bit for bit.
    """

    def __init__(self, rows: Mapping[int, int]) -> None:
        """`rows` has the length that is wanted, by the length that the class would ask for."""
        super().__init__()
        self.resized: set[int] = set()
        self._rows = rows

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_count = function is torch.arange and len(args) == 1 and type(args[0]) in (int, float)
        if is_count and (stock := math.ceil(args[0])) in self._rows:
            args = (self._rows[stock],)
            self.resized.add(stock)
        return function(*args, **kwargs or {})
