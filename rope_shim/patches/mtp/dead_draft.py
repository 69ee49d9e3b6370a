"""Says so, once, when hardly any draft is accepted. It counts what the scheduler is told anyway."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rope_shim.compat import speculation
from rope_shim.core.log import logger
from rope_shim.core.swaps import Function, Target

# A poor draft still has a fifth of its first tokens accepted, and a broken one next to none.
REQUESTS, DRAFTS, LEAST_SHARE = 16, 1000, 0.02
_TALLY = "_rope_shim_tally"


@dataclass
class _Tally:
    requests: int = 0
    drafts: int = 0
    accepted: int = 0  # the drafts whose first token was
    has_warned: bool = False


def apply(target: Target) -> None:
    @target.wrap("Scheduler.make_spec_decoding_stats")
    def counted(
        original: Function,
        scheduler: Any,
        stats: Any,
        num_draft_tokens: int,
        num_accepted_tokens: int,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        tally = vars(scheduler).get(_TALLY) or vars(scheduler).setdefault(_TALLY, _Tally())
        tally.drafts += num_draft_tokens > 0
        tally.accepted += num_accepted_tokens > 0
        return original(scheduler, stats, num_draft_tokens, num_accepted_tokens, *args, **kwargs)

    @target.wrap("Scheduler._free_request")
    def judged(original: Function, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if (tally := vars(scheduler).get(_TALLY)) and not tally.has_warned:
            tally.requests += 1
            if tally.requests >= REQUESTS and tally.drafts >= DRAFTS:
                # Afresh, since a draft may die later, in a sleep or a reload.
                is_dead = _warn_if_dead(target, tally, scheduler.vllm_config)
                vars(scheduler)[_TALLY] = _Tally(has_warned=is_dead)
        return original(scheduler, *args, **kwargs)


def _warn_if_dead(target: Target, tally: _Tally, config: Any) -> bool:
    # A diffusion model's steps are counted as drafts too, with no speculative config.
    draft = getattr(config.speculative_config, "draft_model_config", None)
    is_a_model = speculation.of_draft(draft, config)
    if not is_a_model or tally.accepted >= LEAST_SHARE * tally.drafts:
        return False
    target.acted(changes_keys=False)
    logger.warning(
        "the first token of only %d of the last %d drafts was accepted, so the draft only costs "
        "time. Run `rope-shim check` with this server's line to look for the cause",
        tally.accepted,
        tally.drafts,
    )
    return True
