"""Watches modules load, through wrapt's post-import hooks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from rope_shim.core.errors import ShimError


class Watcher:
    """Calls `on_import` with each watched module's name, after that module has run."""

    def __init__(self, on_import: Callable[[str], None]) -> None:
        self._on_import = on_import
        self._watched: set[str] = set()
        self._seen: dict[str, ModuleType] = {}
        self._refusals = _Refusals()

    def watch(self, name: str) -> None:
        # wrapt would fire at once for a module that is present, even a half-loaded one.
        if name not in self._watched and name not in sys.modules:
            self._watched.add(name)
            wrapt.register_post_import_hook(self._fire, name)

    def loaded(self, name: str) -> ModuleType | None:
        """The module, if it has run to its end."""
        if name in self._seen:
            return self._seen[name]
        module = sys.modules.get(name)
        running = getattr(getattr(module, "__spec__", None), "_initializing", False)
        return None if running else module

    def missed(self, name: str) -> bool:
        """Whether the module was loaded without its hook firing."""
        return name not in self._seen

    def _fire(self, module: ModuleType) -> None:
        self._seen[module.__name__] = module
        try:
            self._on_import(module.__name__)
        except ShimError as error:
            self._refusals.add(module.__name__, str(error))
            raise


class _Refusals:
    """A hook fires once, so without this finder a second import would succeed, unpatched."""

    def __init__(self) -> None:
        self._messages: dict[str, str] = {}

    def add(self, name: str, message: str) -> None:
        if not self._messages:
            sys.meta_path.insert(0, self)
        self._messages[name] = message

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in self._messages:
            raise ShimError(self._messages[name])
