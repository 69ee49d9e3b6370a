"""What the commands share."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable

from rope_shim import __version__
from rope_shim.core.errors import did_you_mean, printable
from rope_shim.core.plan import Plan
from rope_shim.core.planner import Prediction


class UsageError(Exception):
    pass


def find_prediction(plan: Plan, patch_id: str) -> Prediction:
    if patch_id.lower() not in plan.predictions:
        report_problems(plan.problems)  # a broken config would explain why it is unknown
        raise UsageError(
            f"no patch is called {patch_id!r}{did_you_mean(patch_id, plan.predictions)}"
        )
    return plan.predictions[patch_id.lower()]


def report_problems(problems: Iterable[str]) -> None:
    for problem in problems:
        print(f"rope-shim: {printable(problem)}", file=sys.stderr)


def heading(plan: Plan) -> str:
    found = ", ".join(map(str, plan.packages.values())) or "nothing to patch is installed"
    return printable(f"rope-shim {__version__}; {found}")


def print_heading(plan: Plan, more: str = "") -> None:
    print(heading(plan) + more)
    if plan.guess:
        print(textwrap.fill(printable(plan.guess), 100, break_on_hyphens=False))


def missing_package(plan: Plan, patch_id: str) -> str:
    required = plan.predictions[patch_id].patch.requires
    return next((name for name in required if name not in plan.packages), "")


def print_uninstalled(plan: Plan, patch_ids: Iterable[str]) -> None:
    """One line in place of a row for each patch whose package is not installed."""
    missing = [missing_package(plan, patch_id) for patch_id in patch_ids]
    if missing:
        names = printable(", ".join(dict.fromkeys(missing)))
        print(f"\n{len(missing)} more are for packages that are not installed: {names}")
