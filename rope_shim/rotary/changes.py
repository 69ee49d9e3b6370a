"""Says in words how one rope's settings differ from another's, for the server's line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

_KINDS = {
    "yarn": "YaRN",
    "deepseek_yarn": "YaRN",
    "longrope": "LongRoPE",
    "dynamic": "dynamic NTK",
    "ntk": "NTK",
}
_NAMES = {
    "rope_theta": "theta",
    "partial_rotary_factor": "rotated share",
    "max_position_embeddings": "length",
    "original_max_position_embeddings": "trained length",
}
# What is there whether or not the rope is scaled.
_OWN = ("rope_theta", "partial_rotary_factor", "width", "pairing", "mrope_section")


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    """Both are spelled as `rope_parameters`, and may hold other figures too."""
    old, new = _scaling(before), _scaling(after)
    if old != new:
        yield f"{new} for {old}" if old and new else f"{new} restored" if new else f"{old} removed"
    for key in sorted({*before, *after} - {"rope_type", "factor"}):
        was, now = before.get(key), after.get(key)
        if was != now and (old == new or key in _OWN):
            yield f"{_NAMES.get(key, key)} from {_shown(was)} to {_shown(now)}"


def _scaling(settings: Mapping[str, Any]) -> str:
    kind, factor = str(settings.get("rope_type", "default")), settings.get("factor")
    if kind == "default":
        return ""
    name = _KINDS.get(kind, f"{kind} scaling")
    return name if factor is None else f"{name} \N{MULTIPLICATION SIGN}{_shown(factor)}"


def _shown(value: Any) -> str:
    if type(value) in (int, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    text = "none" if value is None else str(value)
    return text if len(text) <= 24 else f"{text[:21]}..."
