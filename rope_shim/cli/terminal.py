"""Tables and colour. Colour is only for a terminal, and honours NO_COLOR."""

from __future__ import annotations

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from rope_shim.core.errors import printable

_RED, _GREEN, _YELLOW, _BOLD, _DIM = "31", "32", "33", "1", "2"
_COLOURS = {
    **dict.fromkeys(("will-apply", "fixed", "right"), _GREEN),
    **dict.fromkeys(("conditional", "opt-in", "optional", "no probe", "untried"), _YELLOW),
    **dict.fromkeys(("off", "stood-down", "not needed"), _DIM),
    **dict.fromkeys(("still wrong", "made worse", "crashed", "hung", "wrong"), _RED),
}


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(
    rows: Sequence[Sequence[str]], header: Sequence[str] = (), fold: bool = False
) -> None:
    """Aligns the columns. On a terminal, or with `fold`, the last one wraps."""
    everything = [
        [printable(cell) for cell in row] for row in ([header, *rows] if header else rows)
    ]
    widths = [max(map(len, column)) for column in zip(*everything)][:-1]
    indent = sum(widths) + 2 * len(widths)
    room = max(shutil.get_terminal_size((100, 0)).columns - indent, 30)
    for number, (*cells, last) in enumerate(everything):
        style = _BOLD if header and number == 0 else ""
        padded = [
            _paint(cell, style) + " " * (width - len(cell)) for cell, width in zip(cells, widths)
        ]
        lines = [last]
        if fold or sys.stdout.isatty():
            lines = textwrap.wrap(last, room, break_long_words=False, break_on_hyphens=False)
        tail = ("\n" + " " * indent).join(_paint(line, style) for line in lines)
        print("  ".join([*padded, tail]).rstrip())


def progress(text: str) -> None:
    """On stderr: one line that rewrites itself on a terminal, and a line per step in a log."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)


def _paint(text: str, style: str) -> str:
    style = style or _COLOURS.get(text, "")
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return (
        f"\x1b[{style}m{text}\x1b[0m"
        if style and wanted and os.environ.get("TERM") != "dumb"
        else text
    )
