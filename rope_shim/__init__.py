"""Fixes rotary embedding and multi-token prediction in an unmodified vLLM.

`rope_shim.pth` runs this file at every start of Python, so it imports nothing: it only waits
for `vllm` or `optimum`. Annotations are strings because even `__future__` has a cost here.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

__version__ = "0.3.0"
__all__ = ["init", "status"]


def init() -> None:
    """Starts waiting for `vllm` or `optimum`. Safe to call again, as a venv does."""
    if _place() is None:
        sys.meta_path.insert(0, _Tripwire)


def status() -> "dict[str, Any]":
    """What has happened to each patch in this process, shaped like `rope-shim status --json`."""
    from rope_shim.bootstrap import ENGINE

    return ENGINE.status()


def _place() -> "int | None":
    """Where the tripwire is. A proxy, or a reload of this file, would change its identity."""
    marks = [getattr(finder, "is_rope_shim", False) is True for finder in sys.meta_path]
    return marks.index(True) if True in marks else None


class _Tripwire:
    """A finder that leaves the finding to the others, and learns when a host is about to run."""

    is_rope_shim = True
    _asking = False  # another finder may ask all the rest in turn, this one included

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if (name != "vllm" and name != "optimum") or cls._asking:
            return None
        cls._asking = True  # Python holds its global import lock while it asks a finder
        try:
            for finder in sys.meta_path[_place() :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    # Python 3.9 loads from a zip file in the old way, with `load_module` alone.
                    is_old = spec.loader is not None and not hasattr(spec.loader, "exec_module")
                    spec.loader = (_OldLoader if is_old else _Loader)(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            cls._asking = False


class _OldLoader:
    """Activates the shim, then steps aside for the real loader.

    The finder cannot do this: it also answers mere `find_spec` calls, and it runs under the
    global import lock, where importing anything can deadlock with another thread.
    """

    def __init__(self, spec: "Any") -> None:
        self._spec, self._loader = spec, spec.loader  # None for a namespace package

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def load_module(self, name: str) -> "Any":
        self._step_aside(self._spec)
        return self._loader.load_module(name)

    def _step_aside(self, spec: "Any") -> None:
        if spec.loader is self:
            spec.loader = self._loader
        _activate(spec.name)


class _Loader(_OldLoader):
    def create_module(self, spec: "Any") -> "Any":
        self._step_aside(spec)
        return self._loader.create_module(spec) if self._loader else None

    def exec_module(self, module: "Any") -> None:
        if self._loader:
            self._loader.exec_module(module)


def _activate(host: str) -> None:
    import os

    try:
        from rope_shim.bootstrap import activate

        # Any real use of vLLM goes on to import `vllm.config`, which is hooked.
        activate(may_wait=host == "vllm")
    except Exception as error:
        # Outside strict mode only a damaged install gets here, such as one without wrapt.
        if os.environ.get("ROPE_SHIM_STRICT", "").strip().lower() in ("1", "true", "yes", "on"):
            raise
        from rope_shim.core.log import logger

        logger.error("could not start, so no patch applies: %r", error)
