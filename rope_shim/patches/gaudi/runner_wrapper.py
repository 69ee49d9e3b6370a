"""Builds the HPU worker's runner first, and then wraps it in `model_runner_cls`.

Speculative decoding passes a wrapper there. Official vLLM ignores it, and the fork once called it
as though it were the runner's own class.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from contextlib import suppress
from typing import Any

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target

_ARGUMENT = "model_runner_cls"


def apply(target: Target) -> None:
    from vllm.worker import model_runner_base

    wrapper_base = getattr(model_runner_base, "ModelRunnerWrapperBase", None)
    if wrapper_base is None:
        raise StandDown("this vLLM passes a subclass of the runner, and not a wrapper")
    with suppress(OSError):  # without the source: wrapping for a worker that would is harmless
        if _only_wraps(inspect.getsource(target.module.HPUWorker.__init__)):
            raise StandDown("this HPUWorker already wraps its runner")

    @target.wrap("HPUWorker.__init__")
    def build_then_wrap(original: Function, worker: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(worker, *args, **kwargs)
        wrapper = call.arguments.get(_ARGUMENT)
        if not (isinstance(wrapper, type) and issubclass(wrapper, wrapper_base)):
            original(worker, *args, **kwargs)
            return
        target.acted(changes_keys=False)
        call.arguments[_ARGUMENT] = None
        original(*call.args, **call.kwargs)
        worker.model_runner = wrapper(worker.model_runner)


def _only_wraps(source: str) -> bool:
    """Whether the constructor calls the argument, and never takes it for the runner's class."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(source))))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    assigned = [node.value for node in nodes if isinstance(node, ast.Assign)]
    return _ARGUMENT in map(ast.unparse, called) and _ARGUMENT not in map(ast.unparse, assigned)
