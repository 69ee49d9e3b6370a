"""Draws a report's error against position. Needs the `plot` extra."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rope_shim.core.errors import printable

_LINES = {"stock": ("stock vLLM", "#c0392b", "-"), "patched": ("with rope-shim", "#1f77b4", "--")}
_FLOOR = 1e-8  # an exact result has no place on a log scale


def draw(report: dict[str, Any], title: str, path: Path) -> None:
    ropes = report["ropes"]
    figure = Figure(figsize=(7, 0.4 + 3 * len(ropes)), dpi=100, layout="constrained")
    figure.suptitle(printable(title), fontsize=11, parse_math=False)
    panels: Any = figure.subplots(len(ropes), squeeze=False)
    for axes, rope in zip(panels.flat, ropes):
        for side, (label, colour, style) in _LINES.items():
            found = rope[side]
            # Position 0 turns nothing, and has no place on a log scale either.
            points = [pair for pair in zip(report["positions"], found["errors"]) if pair[0]]
            axes.plot(
                [position for position, _ in points],
                [max(error, _FLOOR) for _, error in points],
                style,
                color=colour,
                label=f"{label}: {'right' if found['right'] else 'wrong' if points else 'crashes'}",
            )
        axes.set(xscale="log", yscale="log", xlim=(1, report["max_model_len"]), ylim=(_FLOOR, 3))
        axes.set(xlabel="position", ylabel="relative error of a rotated query")
        if len(ropes) > 1:
            axes.set_title(printable(rope["layers"]), fontsize=10, parse_math=False)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
    figure.savefig(path)
