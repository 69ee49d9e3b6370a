"""Records where a draft's weights go as it loads, by watching torch. It keeps no weight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.compat import speculation
from rope_shim.compat.context import holding
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.mtp._unfilled import unfilled

_NAME = "_rope_shim_weight"
_ONLY_LOOKING = frozenset(("__get__", "size", "dim", "numel", "__len__", "is_floating_point"))
_WRITING = frozenset(("copy_", "fill_", "__setitem__", "__set__", "index_copy_", "add_"))


@dataclass
class Load:
    model: Any
    spec: Any
    offered: list[str] = field(default_factory=list)  # the checkpoint's names
    used: set[str] = field(default_factory=set)
    # By parameter, the offset and the size of each part that was written.
    written: dict[str, set[tuple[int, int]]] = field(default_factory=lambda: defaultdict(set))
    narrowed: set[str] = field(default_factory=set)  # parameters that cannot hold their values
    unfilled: list[str] = field(default_factory=list)
    # The embeddings and heads as they were loaded, by path. Sharing will drop some of them.
    vocabulary: dict[str, Any] = field(default_factory=dict)
    may_borrow: bool = False  # whether one of those that stays unfilled will be the target's


_attaching: ContextVar[list[Load] | None] = ContextVar("drafts being attached", default=None)
_watching: ContextVar[Load | None] = ContextVar("draft being loaded", default=None)


def after_loading(
    target: Target, act: Callable[[Load, bool], None], *, lends: bool = False
) -> None:
    """`act` is also told whether a proposer will go on to share the target's parts with it.

    With `lends`, the caller will then give an MTP draft those that it lacks.
    """

    @target.wrap("DefaultModelLoader.load_weights")
    def watched(original: Function, loader: Any, model: Any, model_config: Any) -> Any:
        spec = speculation.of_draft(model_config)
        # An RL stack loads again later, and a bucket at a time.
        if spec is None or (getattr(model, _NAME, False) and not _watching.get()):
            return original(loader, model, model_config)
        may_borrow = lends and speculation.is_mtp(spec) and _attaching.get() is not None
        if load := _watching.get():  # another patch's wrapper is watching already
            load.may_borrow |= may_borrow
            result = original(loader, model, model_config)
        else:
            load = Load(model, spec, may_borrow=may_borrow)
            vars(model)[_NAME] = True
            result = _watch(load, lambda: original(loader, model, model_config))
            if (loads := _attaching.get()) is not None:
                loads.append(load)
        act(load, _attaching.get() is not None)
        return result


def after_sharing(target: Target, act: Callable[[Load, Any], None]) -> None:
    """`act` is given the target's language model too."""

    @target.wrap(speculation.attaching_function(target.module))
    def attached(original: Function, *args: Any, **kwargs: Any) -> Any:
        loads = _attaching.get()
        with holding(_attaching, [] if loads is None else loads):
            result, loads = original(*args, **kwargs), _attaching.get()
        whole = arguments(original, *args, **kwargs)["target_model"]
        for load in loads or ():
            act(load, getattr(whole, "get_language_model", lambda: whole)())
        return result


def _watch(load: Load, run: Callable[[], Any]) -> Any:
    model, own = load.model, load.model.load_weights
    before = {name: _address(each) for name, each in model.named_parameters()}

    def load_weights(weights: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        with _Watcher(load) as watcher:
            result = own(_named(load, weights), *args, **kwargs)
        watcher.settle({address: name for name, address in before.items() if address})
        for name, each in model.named_parameters():  # swapped for another, or not to be watched
            if not before.get(name) or _address(each) != before[name]:
                load.written[name].add((0, each.numel()))
        load.unfilled = unfilled(model, load.written)  # before vLLM repacks them for its kernels
        load.vocabulary = dict(vocabulary_parts(model))
        if load.may_borrow and isinstance(result, set):  # or the loader would raise for them
            result |= {f"{path}.weight" for path in load.vocabulary}
        return result

    had_its_own = "load_weights" in vars(model)
    vars(model)["load_weights"] = load_weights
    try:
        with holding(_watching, load):
            return run()
    finally:
        del vars(model)["load_weights"]
        vars(model).update({"load_weights": own} if had_its_own else {})


def _named(load: Load, weights: Iterable[Any]) -> Iterator[Any]:
    remaining = iter(weights)
    while True:
        with torch._C.DisableTorchFunction():  # reading the files need not be watched
            name, weight = next(remaining, (None, None))
        if name is None:
            return
        load.offered.append(name)
        setattr(weight, _NAME, name)
        yield name, weight


def vocabulary_parts(model: Any) -> Iterator[tuple[str, Any]]:
    for path, module in model.named_modules(remove_duplicate=False):
        if hasattr(module, "num_embeddings"):
            yield path, module


def _address(tensor: Any) -> int:
    try:
        return int(tensor.untyped_storage().data_ptr())
    except (RuntimeError, ValueError):  # a lazy or wrapped tensor has none
        return 0


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    """It only takes notes while weights are copied, since Python then finds a cold cache."""

    def __init__(self, load: Load) -> None:
        super().__init__()
        self._load = load
        self._writes: list[tuple[int, int, Any, int, Any, Any]] = []

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operation = getattr(function, "__name__", "")
        if operation in _ONLY_LOOKING:
            return function(*args, **kwargs) if kwargs else function(*args)
        for each in args[0] if args and isinstance(args[0], (list, tuple)) else args:
            if name := getattr(each, _NAME, None):
                self._load.used.add(name)
        if operation in _WRITING and isinstance(place := args[0], torch.Tensor):
            value = args[-1] if operation == "__setitem__" else args[1]
            with torch._C.DisableTorchFunction():  # or each look would pass through other modes
                step = place.stride(0) if place.ndim == 3 else 0
                where = _address(place), place.storage_offset(), place.shape, step
                self._writes.append((*where, place.dtype, getattr(value, "dtype", None)))
        return function(*args, **kwargs or {})

    def settle(self, names: dict[int, str]) -> None:
        """`names` are the parameters', by address."""
        for address, offset, shape, step, held, given in self._writes:
            if not (name := names.get(address)):
                continue
            count = shape[0] if step else 1  # padding may part the experts
            size = shape.numel() // max(count, 1)
            self._load.written[name] |= {(offset + n * step, size) for n in range(count)}
            is_matrix = "scale" not in name and len(shape) > 1
            if is_matrix and _is_wide_float(given) and not _is_wide_float(held):
                self._load.narrowed.add(name)


def _is_wide_float(dtype: Any) -> bool:
    return isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype.itemsize > 1


def differ(first: Any, second: Any) -> bool:
    """Whether two embeddings or heads are known to hold other values."""
    ours, theirs = getattr(first, "weight", None), getattr(second, "weight", None)
    if not (isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)):
        return False
    if ours.dtype != theirs.dtype or ours.shape[1:] != theirs.shape[1:] or ours.ndim != 2:
        return False  # quantised, or repacked for a kernel
    rows = min(len(ours), len(theirs))
    blocks = zip(ours[:rows].split(4096), theirs[:rows].split(4096))  # so that it takes no memory
    return not all(torch.equal(one, other.to(one.device)) for one, other in blocks)
