"""Draws a report's error against position. Needs the `plot` extra."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rope_shim.checking.logprobs.plan import LONG
from rope_shim.core.errors import printable

_LINES = {"stock": ("stock vLLM", "#c0392b", "-"), "patched": ("with rope-shim", "#1f77b4", "--")}
_FLOOR = 1e-8  # an exact result has no place on a log scale


def draw(report: dict[str, Any], title: str, path: Path) -> None:
    ropes = report["ropes"]
    count = len(ropes) + has_engine_curve(report)
    figure = Figure(figsize=(7, 0.4 + 3 * count), dpi=100, layout="constrained")
    figure.suptitle(printable(title), fontsize=11, parse_math=False)
    panels: Any = figure.subplots(count, squeeze=False)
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
    if count > len(ropes):
        _draw_engine(panels.flat[-1], report["engine"])
    for axes in panels.flat:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right", fontsize=9)
    figure.savefig(path)


def has_engine_curve(report: dict[str, Any]) -> bool:
    engine = report.get("engine")
    return bool(engine and any(step["errors"] for side in _LINES for step in engine[side]["steps"]))


def _draw_engine(axes: Any, engine: dict[str, Any]) -> None:
    """The long prompt is a line. Of the other steps, only those that fail are marked."""
    limits = []
    for side, (label, colour, style) in _LINES.items():
        for step, marker in zip(
            (each for each in engine[side]["steps"] if each["errors"]), "xo+^sv"
        ):
            positions, errors = zip(*step["errors"])
            look = {"color": colour, "label": f"{label}, {step['step']}: {step['verdict']}"}
            if marker == "x" or step["verdict"] == "wrong":
                shape = style if step["step"] == LONG else marker
                axes.plot(positions, [max(each, _FLOOR) for each in errors], shape, **look)
                limits.append(step["limit"])
    axes.axhline(limits[0], color="grey", linestyle=":", label="limit")
    axes.set(xscale="log", yscale="log", xlabel="position", ylabel="error of a log-prob")
    axes.set_title("in the engine", fontsize=10)
