"""Hears a draft's logits as the real proposer asks for them. These run inside each worker."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import speculation

_HEARD = "_rope_shim_heard"


def listen(worker: Any) -> None:
    draft = speculation.draft_in(worker)
    if draft is None or _HEARD in vars(worker):
        return
    heard, compute = vars(worker).setdefault(_HEARD, []), draft.compute_logits

    def overheard(*args: Any, **kwargs: Any) -> Any:
        logits = compute(*args, **kwargs)
        if logits is not None:  # on the ranks that gather them
            heard.append(logits[0].float().log_softmax(-1))
        return logits

    draft.compute_logits = overheard


def take(worker: Any) -> list[list[float]]:
    """The first request's log-probs at each call since the last time."""
    heard = vars(worker).get(_HEARD, [])
    rows = [each.tolist() for each in heard]
    heard.clear()
    return rows
