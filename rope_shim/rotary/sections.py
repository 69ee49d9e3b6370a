"""Which position axis (time, height or width) drives each frequency of an MRoPE."""

from __future__ import annotations

from collections.abc import Sequence


def axis_columns(sections: Sequence[int], interleaved: bool = False) -> list[slice]:
    """The frequencies of each axis after the first, which has all the others.

    Chunked sections read TTTHHWW; interleaved ones THWTHWT.
    """
    if interleaved:
        return [slice(axis, 3 * sections[axis], 3) for axis in (1, 2)]
    return [
        slice(sum(sections[:axis]), sum(sections[: axis + 1])) for axis in range(1, len(sections))
    ]


def column_axes(sections: Sequence[int], interleaved: bool = False) -> list[int]:
    """The axis of each column of a table: first for cos, then again for sin."""
    axes = [0] * sum(sections)
    for axis, columns in enumerate(axis_columns(sections, interleaved), 1):
        axes[columns] = [axis] * len(axes[columns])
    return axes * 2
