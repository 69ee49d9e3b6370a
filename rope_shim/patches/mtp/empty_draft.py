"""Says so, once, when a request meets a draft that was never given its weights."""

from __future__ import annotations

from typing import Any

from rope_shim.core.log import logger
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.mtp import _emptiness

_SAID = "_rope_shim_said_empty"


def apply(target: Target) -> None:
    _emptiness.follow(target)

    @target.wrap("Worker.execute_model")
    def looking_once(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        # Not before: weights may arrive in many buckets, and the draft's in the last.
        if _emptiness.CAUSE in vars(worker) and _has_tokens(*args, **kwargs):
            cause = vars(worker).pop(_emptiness.CAUSE)
            if _SAID not in vars(worker) and _emptiness.is_empty(worker):
                vars(worker)[_SAID] = True
                target.acted(changes_keys=False)
                logger.warning(
                    "the draft %s, and nothing has filled it since. The text stays right, but "
                    "drafts will be rejected. Load its weights too, or call reload_weights",
                    cause,
                )
        return original(worker, *args, **kwargs)


def _has_tokens(scheduler_output: Any, *_: Any, **__: Any) -> bool:
    return bool(getattr(scheduler_output, "total_num_scheduled_tokens", 1))
