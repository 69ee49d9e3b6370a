"""Which position axis (time, height or width) drives each frequency of an MRoPE."""

from __future__ import annotations

from collections.abc import Sequence


def frequency_axes(sections: Sequence[int], interleaved: bool = False) -> list[int]:
    """Chunked sections read TTTHHWW; interleaved ones THWTHWT, with time taking what is left."""
    if not interleaved:
        return [axis for axis, count in enumerate(sections) for _ in range(count)]
    return [index % 3 if index < 3 * sections[index % 3] else 0 for index in range(sum(sections))]
