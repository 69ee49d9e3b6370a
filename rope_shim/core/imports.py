"""Watches the host's modules load, through wrapt's post-import hooks, and loads the patches'."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from rope_shim.core.errors import ShimError

if TYPE_CHECKING:
    from rope_shim.core.patch import Patch

_PATIENCE = 5.0  # seconds to wait for a patch that another thread is importing


class Watcher:
    """Calls `on_import` with each watched module's name, after that module has run."""

    def __init__(self, on_import: Callable[[str], None]) -> None:
        self._on_import = on_import
        self._watched: set[str] = set()
        self._seen: dict[str, ModuleType] = {}
        self._in_hook: dict[str, int] = {}  # by the thread that is importing it
        self._refusals = _Refusals()

    def watch(self, name: str) -> None:
        # wrapt would fire at once for a module that is present, even a half-loaded one.
        if name not in self._watched and name not in sys.modules:
            self._watched.add(name)
            wrapt.register_post_import_hook(self._fire, name)

    def loaded(self, name: str) -> ModuleType | None:
        """The module, if it has run to its end.

        While its hook runs it belongs to the importing thread, whose import must not return
        before the patches are in.
        """
        if self._in_hook.get(name, threading.get_ident()) != threading.get_ident():
            return None
        if name in self._seen:
            return self._seen[name]
        module = sys.modules.get(name)
        running = getattr(getattr(module, "__spec__", None), "_initializing", False)
        return None if running else module

    def missed(self, name: str) -> bool:
        """Whether the module was loaded without its hook firing."""
        return name not in self._seen

    def _fire(self, module: ModuleType) -> None:
        name = module.__name__
        self._in_hook[name] = threading.get_ident()
        self._seen[name] = module
        try:
            self._on_import(name)
            del self._in_hook[name]
            self._on_import(name)  # for what another thread made due in the meantime
        except ShimError as error:
            self._refusals.add(name, str(error))
            raise
        finally:
            self._in_hook.pop(name, None)


class Loader:
    """Imports patches, which may in turn import the very modules that they hook."""

    def __init__(self) -> None:
        self._busy: dict[str, tuple[int, threading.Event]] = {}

    def load(self, patch: Patch) -> ModuleType | None:
        """None while it is still being imported. Whoever is importing it will then apply it."""
        mine = threading.get_ident(), threading.Event()
        thread, done = holder = self._busy.setdefault(patch.id, mine)
        if holder is not mine:
            # That thread may itself be waiting for a module that this one is importing.
            finished = thread != mine[0] and done.wait(_PATIENCE)
            return self.load(patch) if finished else None
        try:
            return patch.load()
        finally:
            del self._busy[patch.id]
            done.set()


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
