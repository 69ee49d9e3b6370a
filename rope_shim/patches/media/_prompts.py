"""Reads what a position builder is given, in any of its signatures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch


def grids_of(call: Mapping[str, Any], name: str) -> list[list[int]]:
    if "mm_features" not in call:
        return [listed(grid) for grid in listed(call.get(name))]
    items = [feature.data for feature in call["mm_features"] if feature.data is not None]
    return [listed(item[name].data) for item in items if name in item]


def listed(values: Any) -> list[Any]:
    return [] if values is None else values.tolist() if hasattr(values, "tolist") else list(values)


def runs_of(marked: torch.Tensor) -> list[tuple[int, int]]:
    """Where each run of true values starts and ends."""
    edge = marked.new_zeros(1)
    changes = torch.diff(marked, prepend=edge, append=edge).nonzero().flatten().tolist()
    return list(zip(changes[::2], changes[1::2]))
