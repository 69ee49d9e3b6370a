"""Tells when a worker's draft holds no trained weights: after a dummy start, or a deep sleep.

It goes by the values of one parameter, since RL stacks have many ways to write new ones.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

from rope_shim.compat import speculation
from rope_shim.core.swaps import Function, Target

# A worker's attributes: the sample from before a sleep, and the one that means "still empty".
_BEFORE, _EMPTY = "_rope_shim_awake", "_rope_shim_empty"
_BUFFERS = "_rope_shim_buffers"
CAUSE = "_rope_shim_emptied_by"  # set until someone has looked


def follow(target: Target, *, keeps_buffers: bool = False) -> None:
    """With `keeps_buffers` they outlast the sleep, as vLLM sees to for the target's."""

    @target.wrap("Worker.compile_or_warm_up_model")
    def started(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(worker, *args, **kwargs)
        if speculation.draft_in(worker) is not None and speculation.loads_dummies(worker):
            vars(worker).update({_EMPTY: _sample(worker), CAUSE: "started from dummy weights"})
        return result

    @target.wrap("Worker.sleep")
    def asleep(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        level = next(iter(args), kwargs.get("level"))
        if level == 2 and speculation.draft_in(worker) is not None:
            if _BEFORE not in vars(worker):
                vars(worker)[_BEFORE] = None if is_empty(worker) else _sample(worker)
            if keeps_buffers and _BUFFERS not in vars(worker):
                buffers = _own(worker, "named_buffers").values()
                vars(worker)[_BUFFERS] = [(each, each.cpu().clone()) for each in buffers]
        return original(worker, *args, **kwargs)

    @target.wrap("Worker.wake_up")
    def awake(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(worker, *args, **kwargs)
        tags = next(iter(args), kwargs.get("tags"))
        if tags is not None and "weights" not in tags:
            return result
        with torch.inference_mode():
            for buffer, saved in vars(worker).pop(_BUFFERS, ()):
                buffer.copy_(saved)
        if _BEFORE in vars(worker) and vars(worker).pop(_BEFORE) != (now := _sample(worker)):
            vars(worker).update({_EMPTY: now, CAUSE: "lost its weights in a level-2 sleep"})
        return result


def is_empty(worker: Any) -> bool:
    empty = vars(worker).get(_EMPTY)
    return empty is not None and empty == _sample(worker)


def _own(worker: Any, listing: str) -> dict[str, Any]:
    theirs = {id(each) for _, each in getattr(worker.model_runner.get_model(), listing)()}
    ours = getattr(speculation.draft_in(worker), listing)()
    return {name: each for name, each in ours if id(each) not in theirs}


def _sample(worker: Any) -> bytes | None:
    """The start of one of its norms, which no format packs or leaves out."""
    with suppress(Exception):
        own = _own(worker, "named_parameters").items()
        norm = next(each for name, each in own if name.endswith("norm.weight"))
        return bytes(norm.detach()[:256].cpu().view(torch.uint8).tolist())
    return None
