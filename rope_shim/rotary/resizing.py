"""Changes how many rows a rope's own code computes, and nothing else about it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.rotary.spec import RopeSpec


class Resizing(TorchFunctionMode):  # type: ignore[misc]
    """Every rope class, a vendor's too, makes its table from one `torch.arange` of positions.

    Giving a class another length instead would move YaRN's ramp, dynamic NTK's base and LongRoPE's
    gain. This way each row that both tables have is the same, bit for bit.
    """

    def __init__(self, spec: RopeSpec, rows: Callable[[int], int]) -> None:
        super().__init__()
        self.has_resized = False
        self._spec, self._rows = spec, rows

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.arange and len(args) == 1 and self._counts_positions(args[0]):
            stock = math.ceil(args[0])
            if (rows := self._rows(stock)) != stock:
                args, self.has_resized = (rows,), True
        return function(*args, **kwargs or {})

    def _counts_positions(self, end: Any) -> bool:
        spec = self._spec
        # LongRoPE finds its long table by the length of the short one, which comes first.
        is_short_table = spec.kind == "longrope" and end == spec.trained
        return isinstance(end, (int, float)) and end > spec.head_size and not is_short_table
