"""Fixes rotary embedding and multi-token prediction in an unmodified vLLM.

`rope_shim.pth` runs this file at every start of Python, so it imports nothing: it only waits
for `vllm` or `optimum`. Annotations are strings because even `__future__` has a cost here.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

__version__ = "0.1.0"
__all__ = ["init", "status"]


def init() -> None:
    """Starts waiting for `vllm` or `optimum`. Safe to call again, as a venv does."""
    if _Tripwire not in sys.meta_path:
        sys.meta_path.insert(0, _Tripwire)


def status() -> "dict[str, Any]":
    """What has happened to each patch in this process, shaped like `rope-shim status --json`."""
    from rope_shim.bootstrap import ENGINE

    return ENGINE.status()


class _Tripwire:
    """A finder that leaves the finding to the others, and learns when a host is about to run."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "vllm" and name != "optimum":
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Tripwire) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = _ActivatingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _ActivatingLoader:
    """Activates the shim, then steps aside for the real loader.

    The finder cannot do this: it also answers mere `find_spec` calls, and it runs under the
    global import lock, where importing anything can deadlock with another thread.
    """

    def __init__(self, loader: "Any") -> None:
        self._loader = loader  # None for a namespace package

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def create_module(self, spec: "Any") -> "Any":
        if spec.loader is self:
            spec.loader = self._loader
        _activate(spec.name)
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
        if sys.stderr is not None:
            sys.stderr.write(f"rope-shim: could not start, so no patch applies: {error!r}\n")
