"""Judges a patch from its probe's findings, unpatched and patched."""

from __future__ import annotations

from rope_shim.core.patch import FIX
from rope_shim.core.plan import Forecast, Prediction
from rope_shim.probing.finding import ABSENT, CRASHED, HUNG, RIGHT, Finding

FIXED, NOT_NEEDED, STILL_WRONG, MADE_WORSE = "fixed", "not needed", "still wrong", "made worse"
OPT_IN = "opt-in"  # it would change the result, and nobody has asked for it
OPTIONAL = "optional"  # a speed-up or a warning that is not on
FAILURES = (STILL_WRONG, MADE_WORSE, CRASHED, HUNG)


def judge(prediction: Prediction, before: Finding, after: Finding, in_place: bool) -> str:
    for finding in (after, before):
        if finding.outcome in (CRASHED, HUNG):  # it says nothing about the patch either way
            return finding.outcome
    fine_before = before.outcome in (RIGHT, ABSENT)
    if after.outcome in (RIGHT, ABSENT):
        if fine_before:
            return NOT_NEEDED
        return FIXED if after.outcome == RIGHT else STILL_WRONG
    if fine_before:
        return MADE_WORSE
    if before.error is not None and after.error is not None and after.error > 1.05 * before.error:
        return MADE_WORSE
    if prediction.forecast is Forecast.OFF and not prediction.patch.default:
        return OPT_IN
    if not in_place and prediction.patch.kind != FIX:
        return OPTIONAL
    return STILL_WRONG
