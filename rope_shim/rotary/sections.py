"""Which position axis (time, height or width) drives each frequency of an MRoPE."""

from __future__ import annotations

from collections.abc import Sequence


def frequency_axes(sections: Sequence[int], interleaved: bool = False) -> list[int]:
    """Chunked sections read TTTHHWW; interleaved ones THWTHWT, with time taking what is left."""
    if not interleaved:
        return [axis for axis, count in enumerate(sections) for _ in range(count)]
    return [index % 3 if index < 3 * sections[index % 3] else 0 for index in range(sum(sections))]


def axis_columns(sections: Sequence[int], interleaved: bool = False) -> list[slice]:
    """The frequencies of each axis after the first, which has all the others."""
    if interleaved:
        return [slice(axis, 3 * sections[axis], 3) for axis in (1, 2)]
    return [
        slice(sum(sections[:axis]), sum(sections[: axis + 1])) for axis in range(1, len(sections))
    ]
