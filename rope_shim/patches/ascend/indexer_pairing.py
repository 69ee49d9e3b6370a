"""Has the sparse indexer of DeepSeek-V3.2 and GLM-5 use the op that pairs as its model does."""

from __future__ import annotations

import inspect
from functools import cache
from types import FunctionType
from typing import Any

from rope_shim.compat.ascend import has_triton
from rope_shim.compat.signatures import mentions
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target

HALVES, NEIGHBOURS = "npu_rotary_mul", "npu_interleave_rope"


class _OnePairing:
    """torch_npu, with both of its rotary ops standing for the one that is named."""

    def __init__(self, torch_npu: Any, op: str) -> None:
        self._torch_npu, self._op = torch_npu, op

    def __getattr__(self, name: str) -> Any:
        return getattr(self._torch_npu, self._op if name in (HALVES, NEIGHBOURS) else name)


def apply(target: Target) -> None:
    if has_triton(target.module):
        raise StandDown("its Triton kernel is told the pairing")
    for name, impl in vars(target.module).items():
        is_own = isinstance(impl, type) and impl.__module__ == target.module.__name__
        methods = (
            [each for each in vars(impl) if each.startswith("indexer_select")] if is_own else []
        )
        for method in methods:
            if hasattr(vars(impl)[method], "__wrapped__"):
                raise StandDown(f"something else wraps {name}.{method}, and would be passed over")
            target.wrap(f"{name}.{method}")(_paired)
        if methods:
            target.wrap(f"{name}.__init__")(_noting(target, [vars(impl)[each] for each in methods]))


def _right_op(impl: Any) -> str:
    return HALVES if getattr(impl, "is_rope_neox_style", True) else NEIGHBOURS


def _paired(original: Function, impl: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_op(inspect.unwrap(original), _right_op(impl))(impl, *args, **kwargs)


@cache
def _with_op(method: Any, op: str) -> Function:
    """The attention around it uses the same ops rightly, so only this method sees the change."""
    names = {**method.__globals__}
    names["torch_npu"] = _OnePairing(names["torch_npu"], op)
    copy = FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy


def _noting(target: Target, methods: list[Function]) -> Function:
    def built(original: Function, impl: Any, *args: Any, **kwargs: Any) -> None:
        original(impl, *args, **kwargs)
        wrong_op = NEIGHBOURS if _right_op(impl) == HALVES else HALVES
        if any(mentions(each, wrong_op) for each in methods):
            target.acted(changes_keys=True)

    return built
