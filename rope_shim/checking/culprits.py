"""Finds the patches that matter to a result, and those that would cure it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import rope_shim
from rope_shim.bootstrap import ENGINE
from rope_shim.core.patch import FIX
from rope_shim.core.plan import ADAPT, how_to_turn_on, make_plan
from rope_shim.core.settings import DISABLE, ENABLE, Settings
from rope_shim.harness.switches import switched, switched_off

Observe = Callable[[], Any]


class BothWays(NamedTuple):
    stock: Any
    patched: Any
    acted: list[str]
    matter: list[str]  # the patches without which `patched` would change


def with_acts(observe: Observe) -> tuple[Any, list[str]]:
    ENGINE.acts.start_model()
    seen = observe()
    return seen, [each["id"] for each in rope_shim.status()["patches"] if each["acted"]]


def both_ways(observe: Observe, progress: Callable[[str], None]) -> BothWays:
    progress("with rope-shim")
    patched, acted = with_acts(observe)
    progress("on stock vLLM")
    with switched_off("all"):
        stock = observe()
    matter = []
    for patch_id in acted if stock != patched else ():
        progress(f"without {patch_id}")
        with switched_off(patch_id):
            if len(acted) == 1 or observe() != patched:
                matter.append(patch_id)
    return BothWays(stock, patched, acted, matter)


def switches_that_cure(observe: Observe) -> list[str]:
    """The changes of settings, if there are any, that turn a wrong result right."""
    plan = make_plan(Settings.read())
    off = {
        patch_id: how
        for patch_id, prediction in plan.predictions.items()
        if prediction.patch.kind == FIX and (how := how_to_turn_on(plan, patch_id))
    }
    if not (off or plan.left_out):
        return []
    # A glob leaves the ranges in force.
    with switched(**{ENABLE: ",".join(["*", *plan.left_out]), DISABLE: ""}):
        result, acted = with_acts(observe)
    off.update({each: f"{ADAPT}, which tries {each}" for each in plan.left_out})
    return [off[each] for each in acted if each in off] if result.verdict == "right" else []
