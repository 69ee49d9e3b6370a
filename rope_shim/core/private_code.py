"""Finds and loads a private patch's code: one file with the modules beside it, or a package."""

from __future__ import annotations

import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from modulefinder import ModuleFinder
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
        sys.meta_path.append(_Beside(path))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _neighbours(path: str) -> dict[str, Path]:
    """By name, what the file imports from its own folder, directly or not. It runs none of it."""
    finder = ModuleFinder([str(Path(path).parent)])
    with suppress(OSError, SyntaxError, ImportError, ValueError):  # loading it will say why
        finder.run_script(path)
    found = {name: vars(module)["__file__"] for name, module in sorted(finder.modules.items())}
    return {name: Path(file) for name, file in found.items() if file and name != "__main__"}


class _Beside:
    """The last finder, and only for those names, so the folder hides nothing from the host."""

    def __init__(self, path: str) -> None:
        self._folder, self._names = str(Path(path).parent), set(_neighbours(path))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folder]) if name in self._names else None
