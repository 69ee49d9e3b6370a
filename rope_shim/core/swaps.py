"""Replaces functions and methods in place, in a way that composes and can be undone."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from rope_shim.core.acts import Act, Acts
from rope_shim.core.errors import ShimError

Function = Callable[..., Any]
Wrapper = TypeVar("Wrapper", bound=Function)


class Target:
    """What a patch's `apply` is given: a module that has just loaded, and the means to wrap it."""

    def __init__(
        self, module: ModuleType, swaps: Swaps, patch_id: str, rank: int, acts: Acts | None = None
    ) -> None:
        self.module = module
        self.acts = acts or Acts()
        self._swaps = swaps
        self.patch_id = patch_id
        self.rank = rank

    def wrap(self, path: str) -> Callable[[Wrapper], Wrapper]:
        """Decorates `wrapper(original, *args, **kwargs)` to run for "name" or "Class.name".

        A function that a dict holds is named as "DICT.key".
        """

        def register(wrapper: Wrapper) -> Wrapper:
            self._swaps.slot(self.module, path).add(self.rank, self.patch_id, wrapper)
            return wrapper

        return register

    def join(self, path: str, run: Function, part: Any) -> None:
        """Shares one innermost wrapper, `run(parts, original, ...)`, with whoever else names it."""
        self._swaps.slot(self.module, path).add(self.rank, self.patch_id, _Step(run, part))

    def in_module(self, module: ModuleType) -> Target:
        """For a class that is known only once it is in use."""
        return Target(module, self._swaps, self.patch_id, self.rank, self.acts)

    def add(self, path: str, function: Any) -> None:
        """Gives a class the method "Class.name", which it must not have yet."""
        self._swaps.add(self.module, path, function, self.patch_id)

    def assign(self, path: str, value: Any) -> None:
        """Changes "Class.name", which holds data and not a function."""
        self._swaps.assign(self.module, path, value, self.patch_id)

    def acted(
        self,
        *,
        changes_keys: bool,
        rope: Any = None,
        what: str | Iterable[str] = "",
        values: Any = None,
    ) -> None:
        """Records that the patch has really changed the model. Never call it on the hot path.

        `changes_keys` says that the cached keys now differ from stock's, and `values` holds the
        figures that they, or a compiled graph, now depend on. `what` goes into the server's line.
        From a rope's constructor pass that `rope`, which vLLM may hand to a later model as well.
        """
        with contextlib.suppress(Exception):
            words = frozenset(filter(None, [what] if isinstance(what, str) else what))
            figures = () if values is None else [json.dumps(values, sort_keys=True, default=str)]
            act = Act(bool(changes_keys), words, frozenset(figures))
            self.acts.record({self.patch_id: act}, rope)

    @property
    def has_acted(self) -> bool:
        return self.acts.of(self.patch_id) is not None


class _Step(NamedTuple):
    """One patch's part in a wrapper that several share."""

    run: Function
    part: Any


class Swaps:
    """Every replaced or added attribute in this process."""

    def __init__(self) -> None:
        self._slots: list[_Slot] = []
        self._added: dict[str, list[tuple[Any, str, Function]]] = {}
        self._assigned: dict[str, list[tuple[Any, str, Any]]] = {}

    def slot(self, module: ModuleType, path: str) -> _Slot:
        owner, name = _resolve(module, path)
        current = _function_at(owner, name)
        for slot in list(self._slots):
            # A module may hold a function that was wrapped through another module's name for it.
            shared = isinstance(owner, (ModuleType, _Entries))
            if slot.front is current and (slot.owner is owner or shared):
                return slot
        slot = _Slot(module.__name__, path, owner, name)
        self._slots.append(slot)
        return slot

    def add(self, module: ModuleType, path: str, function: Function, patch_id: str) -> None:
        parent, _, name = path.rpartition(".")
        owner = getattr(*_resolve(module, parent))
        if hasattr(owner, name):
            raise ShimError(f"{module.__name__} already has {path}")
        setattr(owner, name, function)
        self._added.setdefault(patch_id, []).append((owner, name, function))

    def assign(self, module: ModuleType, path: str, value: Any, patch_id: str) -> None:
        owner, name = _resolve(module, path)
        self._assigned.setdefault(patch_id, []).append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def undo(self, patch_id: str) -> None:
        for owner, name, before in self._assigned.pop(patch_id, ()):
            setattr(owner, name, before)
        for slot in reversed(self._slots_of(patch_id)):
            slot.remove(patch_id)
            if not slot.layers:
                with contextlib.suppress(ValueError):  # two threads may undo one patch
                    self._slots.remove(slot)
        for owner, name, function in self._added.pop(patch_id, ()):
            if vars(owner).get(name) is function:
                delattr(owner, name)

    def lost(self, patch_id: str) -> list[str]:
        """The targets of this patch that something else has replaced since."""
        return [
            f"{slot.module_name}.{slot.path}"
            for slot in self._slots_of(patch_id)
            if not slot.is_reachable()
        ]

    def paths(self, patch_id: str) -> list[str]:
        """What this patch has wrapped or added."""
        others = (*self._added.get(patch_id, ()), *self._assigned.get(patch_id, ()))
        added = [f"{owner.__name__}.{name}" for owner, name, _ in others]
        return sorted({*added, *(slot.path for slot in self._slots_of(patch_id))})

    def _slots_of(self, patch_id: str) -> list[_Slot]:
        slots = list(self._slots)
        return [slot for slot in slots if any(layer[1] == patch_id for layer in slot.layers)]


class _Slot:
    """One attribute, and the wrappers around it, the lowest rank innermost.

    The attribute holds a plain function, since torch.compile runs the original behind a proxy.
    That function stays while wrappers come and go, so a reference taken earlier is never stale.
    """

    def __init__(self, module_name: str, path: str, owner: Any, name: str) -> None:
        self.module_name, self.path, self.owner, self.name = module_name, path, owner, name
        self.layers: list[tuple[int, str, Function | _Step]] = []
        self._inherited = name not in vars(owner)
        self._stored = inspect.getattr_static(owner, name)
        self._original = call = _function_at(owner, name)
        if not callable(call) or isinstance(call, type):
            raise ShimError(f"{module_name}.{path} is not a function or a method")

        outermost: Function = _pass_on

        @functools.wraps(call)
        def front(*args: Any, **kwargs: Any) -> Any:
            return outermost(call, *args, **kwargs)

        def redirect(wrapper: Function, inner: Function) -> None:
            nonlocal outermost, call
            outermost, call = wrapper, inner

        if isinstance(owner, type):  # pickle finds a method by these
            front.__module__, front.__name__ = owner.__module__, name
            front.__qualname__ = f"{owner.__qualname__}.{name}"
        self.front, self._redirect = front, redirect
        descriptor = isinstance(self._stored, (staticmethod, classmethod))
        setattr(owner, name, type(self._stored)(front) if descriptor else front)
        if isinstance(owner, ModuleType):
            _rebind_aliases(self._original, front)

    def add(self, rank: int, patch_id: str, wrapper: Function | _Step) -> None:
        self._set_layers([*self._without(patch_id), (rank, patch_id, wrapper)])

    def remove(self, patch_id: str) -> None:
        self._set_layers(self._without(patch_id))
        if self.layers:
            return
        if isinstance(self.owner, ModuleType):
            _rebind_aliases(self.front, self._original)
        elif _function_at(self.owner, self.name) is not self.front:
            return  # someone else's now; if theirs calls ours, it reaches the original
        elif self._inherited:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self._stored)

    def is_reachable(self) -> bool:
        try:
            owner, name = _resolve(sys.modules[self.module_name], self.path)
        except (KeyError, ShimError):
            return False
        # A plugin may have put a subclass in the class's place, and calls up to it.
        if isinstance(owner, type) and issubclass(owner, self.owner):
            owner = self.owner
        return _may_call(_function_at(owner, name), self.front, owner)

    def _without(self, patch_id: str) -> list[tuple[int, str, Function | _Step]]:
        return [layer for layer in self.layers if layer[1] != patch_id]

    def _set_layers(self, layers: list[tuple[int, str, Function | _Step]]) -> None:
        self.layers = sorted(layers, key=lambda layer: layer[0])
        shared: dict[Function, list[Any]] = {}
        own: list[Function] = []
        for _, _, layer in self.layers:
            if isinstance(layer, _Step):
                shared.setdefault(layer.run, []).append(layer.part)
            else:
                own.append(layer)
        joined: list[Function] = [functools.partial(run, parts) for run, parts in shared.items()]
        *inner, outermost = [*joined, *own] or [_pass_on]
        chain = self._original
        for wrapper in inner:
            chain = _link(wrapper, chain, self._original)
        self._redirect(outermost, chain)


class _Entries:
    """A dict's entries, read and written as attributes."""

    def __init__(self, entries: dict[str, Any]) -> None:
        self.__dict__ = entries


def _pass_on(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


def _link(wrapper: Function, inner: Function, original: Function) -> Function:
    @functools.wraps(original)  # so that the next wrapper can read the real signature
    def linked(*args: Any, **kwargs: Any) -> Any:
        return wrapper(inner, *args, **kwargs)

    return linked


def _resolve(module: ModuleType, path: str) -> tuple[Any, str]:
    *parents, name = path.split(".")
    try:
        owner: Any = functools.reduce(getattr, parents, module)
        owner = _Entries(owner) if isinstance(owner, dict) else owner
        inspect.getattr_static(owner, name)
    except AttributeError:
        raise ShimError(f"its target has moved: {module.__name__} has no {path}") from None
    return owner, name


def _function_at(owner: Any, name: str) -> Any:
    stored = inspect.getattr_static(owner, name, None)
    return stored.__func__ if isinstance(stored, (staticmethod, classmethod)) else stored


def _rebind_aliases(old: Function, new: Function) -> None:
    """Reaches every `from module import old`, under whatever name."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Asking a lazy module for an attribute, even `__dict__`, would load it.
            namespace = object.__getattribute__(module, "__dict__")
            for name in [name for name, value in namespace.copy().items() if value is old]:
                namespace[name] = new


def _may_call(function: Any, front: Function, owner: Any, depth: int = 3) -> bool:
    """Whether another library's replacement kept hold of ours, as a wrapper would."""
    function = getattr(function, "__func__", function)
    if function is front:
        return True
    if depth == 0 or not (callable(function) or hasattr(function, "__get__")):
        return False
    return any(_may_call(each, front, owner, depth - 1) for each in _held_by(function, owner))


def _held_by(function: Any, owner: Any) -> list[Any]:
    if not inspect.isfunction(function):  # a proxy, a partial or a callable object
        wrapped = [getattr(function, name, None) for name in ("__wrapped__", "func")]
        return [*wrapped, *getattr(function, "__dict__", {}).values()]
    names = function.__code__.co_names
    held = [getattr(function, "__wrapped__", None), *(function.__defaults__ or ())]
    held += [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not set yet
            held.append(cell.cell_contents)
    # It may have put ours on the class, on some other object, or in a dict.
    held += [inspect.getattr_static(each, name, None) for each in (*held, owner) for name in names]
    return held + [value for each in held if type(each) is dict for value in each.values()]
