"""Digests a function from its source file, whatever its comments, layout or annotations."""

from __future__ import annotations

import ast
import hashlib
import re
import textwrap
from collections.abc import Iterator
from typing import Any

ABSENT = "absent"
_WITHOUT_EFFECT = ("annotation", "returns", "type_comment", "kind")


def digest(source: str, name: str, *, with_body: bool = True) -> str:
    """`name` is "function", "Class.method" or "Class.attribute"."""
    text = _find(source, name)
    if not text:
        return ABSENT
    try:
        node: Any = ast.parse(text).body[0]
    except (SyntaxError, ValueError, IndexError):  # a string of several lines has cut it short
        words = text.split()
    else:
        words = list(_words(node if with_body else getattr(node, "args", node)))
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:10]


def _find(source: str, name: str) -> str:
    """By its indentation, since parsing whole files would take ten times as long."""
    for depth, part in enumerate(name.split(".")):
        indent = " " * 4 * depth
        start = rf"^{indent}(?:(?:class|def|async def) {part}\b|{part}\b *[:=])"
        # Of a function that is defined twice, as beside its overloads, the last counts.
        found = re.findall(rf"{start}.*\n(?:(?:{indent}[ )\]}}].*| *(?:#.*)?)\n)*", source, re.M)
        source = found[-1] if found else ""
    return textwrap.dedent(re.sub(r"(?m)^ *#.*\n", "", source))


def _words(node: Any) -> Iterator[str]:
    """Unlike `ast.dump`, the same on every version of Python."""
    if isinstance(node, list):
        for each in node:
            yield from _words(each)
    elif not isinstance(node, ast.AST):
        yield repr(node)
    elif not _is_only_text(node):
        yield f"{type(node).__name__}("
        for field, value in ast.iter_fields(node):
            if field not in _WITHOUT_EFFECT and value is not None and value != []:
                yield field
                yield from _words(value)
        yield ")"


def _is_only_text(node: ast.AST) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.Constant) and node.value == "")
