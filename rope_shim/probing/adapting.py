"""Finds out by their probes which of the patches that were left out of a build do it good."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rope_shim.core.plan import Plan, with_needs
from rope_shim.core.settings import ENABLE
from rope_shim.probing.finding import ABSENT, RIGHT, WRONG
from rope_shim.probing.runner import Run, run_once

KEPT = "kept: it turns a wrong result right"
_TIMEOUT = 60


def trial(plan: Plan, patch_ids: list[str], progress: Callable[[str], None]) -> dict[str, str]:
    """What came of each of these patches, in words."""
    installed = [
        patch_id
        for patch_id, each in plan.predictions.items()
        if set(each.patch.requires) <= set(plan.packages)
    ]

    def forcing(chosen: Iterable[str]) -> dict[str, str]:
        named = (each for patch_id in chosen for each in with_needs(plan, patch_id))
        return {ENABLE: ",".join(dict.fromkeys([*plan.settings.enable, *named]))}

    def spoiled_by(chosen: list[str]) -> list[str]:
        after = run_once(Run(forcing(chosen)), installed, _TIMEOUT, progress).findings
        due = {each: RIGHT if each in chosen else before[each].outcome for each in installed}
        sound = (each for each in installed if due[each] in (RIGHT, ABSENT))
        return [each for each in sound if after[each].outcome not in (RIGHT, due[each])]

    before = run_once(Run({}), installed, _TIMEOUT, progress).findings
    needed = [each for each in patch_ids if before[each].outcome == WRONG]
    alone = Run({}, {each: forcing([each]) for each in needed})
    run_once(alone, needed, _TIMEOUT, progress)

    unneeded = {RIGHT: "not needed", ABSENT: "not proved: its probe finds nothing to try"}
    said = {each: unneeded.get(before[each].outcome, "its probe broke") for each in patch_ids}
    for each in needed:
        found = alone.findings[each]
        said[each] = KEPT if found.outcome == RIGHT else f"no cure: {found.detail or found.outcome}"
    cures = [each for each in needed if said[each] == KEPT]
    if cures and spoiled_by(cures):
        kept: list[str] = []
        for each in cures:
            if spoiled := spoiled_by([*kept, each]):
                said[each] = f"dropped: with it the probe of {spoiled[0]} fails"
            else:
                kept.append(each)
    return said
