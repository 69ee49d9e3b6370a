"""Says so when a draft is loaded wrongly. Its text is right even then, so nothing else would."""

from __future__ import annotations

from functools import partial
from typing import Any

from rope_shim.core.swaps import Target
from rope_shim.core.tolerance import harmless, warn_or_refuse
from rope_shim.patches.mtp import _complaints, _load_record
from rope_shim.patches.mtp._load_record import Load


def apply(target: Target) -> None:
    def unless_attaching(load: Load, will_share: bool) -> None:
        if not will_share:
            _judge(target, load, None)

    _load_record.after_loading(target, unless_attaching)


def apply_to_proposer(target: Target) -> None:
    _load_record.after_sharing(target, partial(_judge, target))


def _judge(target: Target, load: Load, served: Any) -> None:
    """`served` is the target's language model, where that is at hand."""
    faults: list[str] = []
    with harmless("audit the draft"):
        faults = [each.text for each in _complaints.about(load, served)]
    if faults:
        target.acted(changes_keys=False)
        cause = f"the {load.spec.method} draft is loaded wrongly: {'; '.join(faults)}"
        warn_or_refuse(
            cause, "The text stays right, but drafts will be rejected and only cost time"
        )
