"""Reads what a position builder is given, in any of its signatures."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

TEXT = -1  # no token has this id, and only a builder sees it


def grids_of(call: Mapping[str, Any], name: str) -> list[list[int]]:
    if "mm_features" not in call:
        return [listed(grid) for grid in listed(call.get(name))]
    items = [feature.data for feature in call["mm_features"] if feature.data is not None]
    return [listed(item[name].data) for item in items if name in item]


def listed(values: Any) -> list[Any]:
    return [] if values is None else values.tolist() if hasattr(values, "tolist") else list(values)


def as_array(tokens: Sequence[int]) -> Any:
    """Several times as quick as `np.array`, which would take longer than all the rest."""
    return np.frombuffer(struct.Struct(f"{len(tokens)}i").pack(*tokens), dtype=np.int32)


def runs_of(marked: Any) -> Any:
    """`[runs, 2]`: where each run of true values in an array starts and ends."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
