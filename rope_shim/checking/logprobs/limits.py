"""Tells a fault from rounding, given the errors of one step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

TIMES_THE_NOISE = 2.5
CLEARANCE = 2  # the planted fault must be this many times the limit
_WINDOW = 32


class Row(NamedTuple):
    """Mean absolute errors of one position's log-probs."""

    position: int
    error: float  # the engine's
    noise: float  # transformers' own, in the same dtype
    planted: float  # transformers', with a fault


@dataclass(frozen=True)
class Finding:
    error: float  # the largest mean of a window, or the one row that is past its limit
    limit: float
    planted: float
    first_wrong: int | None  # a position
    curve: list[tuple[int, float]]  # the last position and mean error of each window

    @property
    def could_fail(self) -> bool:
        return self.planted > CLEARANCE * self.limit


def judge(requests: Sequence[Sequence[Row]], worst_noise: float) -> Finding:
    """No run of rows may be noisier than is usual, and no one row worse than the worst.

    `worst_noise` is of the whole run, which has seen far more rows than a short step.
    """
    rows = [row for request in requests for row in request]
    usual = fmean(row.noise for row in rows)
    errors, wrong, curve = [], [], []
    for window in (each for request in requests for each in _windows(request)):
        error = fmean(_size(row.error) for row in window)
        limit = TIMES_THE_NOISE * max(usual, fmean(row.noise for row in window))
        spikes = [row for row in window if _size(row.error) > TIMES_THE_NOISE * worst_noise]
        if error > limit and len(window) >= _WINDOW // 2:
            errors.append(error)
            wrong.append(next(row.position for row in window if _size(row.error) > limit))
        elif spikes:
            errors.append(_size(spikes[0].error))
            wrong.append(spikes[0].position)
        curve.append((window[-1].position, error))
    return Finding(
        error=max(errors or [error for _, error in curve]),
        limit=TIMES_THE_NOISE * usual,
        planted=fmean(row.planted for row in rows),
        first_wrong=min(wrong, default=None),
        curve=sorted(curve),
    )


def _windows(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    count = max(len(rows) // _WINDOW, 1)
    for number in range(count):
        yield rows[number * len(rows) // count : (number + 1) * len(rows) // count]


def _size(error: float) -> float:
    """A NaN is as wrong as can be, and JSON has no infinity."""
    return error if math.isfinite(error) else 99.0
