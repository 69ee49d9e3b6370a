"""Finds and loads a private patch's code: one file with the modules beside it, or a package."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from rope_shim.core.packages import locate


def files_of(module: str) -> list[Path]:
    """All that the fingerprint must follow."""
    if module.endswith(".py"):
        return [Path(module), *_neighbours(module).values()]
    top = locate(module.partition(".")[0]) or locate(module)
    return [] if top is None else sorted(top.rglob("*.py")) if top.is_dir() else [top]


def load_file(name: str, path: str) -> ModuleType:
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"cannot load {path}")
        _BESIDE.offer(path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _neighbours(path: str) -> dict[str, Path]:
    """By name, the modules beside the file that it imports, directly or not. It runs none."""
    found: dict[str, Path] = {}
    files = [Path(path)]
    for file in files:
        for name in _imported_by(file):
            if name not in found and (beside := file.with_name(f"{name}.py")).is_file():
                found[name] = beside
                files.append(beside)
    return found


def _imported_by(file: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError):  # loading it will say why
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module


class _Beside:
    """The last finder, and only for those names, so a folder hides nothing from the host."""

    def __init__(self) -> None:
        self._files: dict[str, Path] = {}

    def offer(self, path: str) -> None:
        for name, file in _neighbours(path).items():
            if not self._files.setdefault(name, file).samefile(file):
                raise ImportError(f"{file} has the name of {self._files[name]}, so rename one")
        if self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file = self._files.get(name)
        return importlib.util.spec_from_file_location(name, file) if file else None


_BESIDE = _Beside()
