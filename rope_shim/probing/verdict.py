"""Judges a patch from its probe's findings, unpatched and patched."""

from __future__ import annotations

from rope_shim.core.patch import FIX
from rope_shim.core.planner import Forecast, Prediction
from rope_shim.probing.finding import ABSENT, CRASHED, HAS_NO_PROBE, HUNG, RIGHT, Finding

FIXED, NOT_NEEDED, STILL_WRONG, MADE_WORSE = "fixed", "not needed", "still wrong", "made worse"
OPT_IN = "opt-in"  # it would change the result, and nobody has asked for it
OPTIONAL = "optional"  # a speed-up or a warning that is not on
NO_PROBE, UNTRIED = "no probe", "untried"  # nothing is known of the patch either way
FAILURES = (STILL_WRONG, MADE_WORSE, CRASHED, HUNG)


def judge(prediction: Prediction, before: Finding, after: Finding, in_place: bool) -> str:
    for finding in (after, before):
        if finding.outcome in (CRASHED, HUNG):  # it says nothing about the patch either way
            return finding.outcome
    if before.outcome == ABSENT and after.outcome in (RIGHT, ABSENT):
        return NO_PROBE if before.detail == HAS_NO_PROBE else UNTRIED
    if before.outcome in (RIGHT, ABSENT):
        return NOT_NEEDED if after.outcome in (RIGHT, ABSENT) else MADE_WORSE
    if after.outcome in (RIGHT, ABSENT):
        return FIXED if after.outcome == RIGHT else STILL_WRONG
    if before.error is not None and after.error is not None and after.error > 1.05 * before.error:
        return MADE_WORSE
    if prediction.forecast is Forecast.OFF and not prediction.patch.default:
        return OPT_IN
    if not in_place and prediction.patch.kind != FIX:
        return OPTIONAL
    return STILL_WRONG
