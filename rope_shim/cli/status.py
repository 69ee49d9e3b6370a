"""show what each patch will do in this environment"""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout

import rope_shim
from rope_shim.cli import terminal
from rope_shim.cli.common import missing_package, print_heading, print_uninstalled, report_problems
from rope_shim.core.errors import describe
from rope_shim.core.fingerprint import fingerprint
from rope_shim.core.plan import make_plan
from rope_shim.core.planner import Prediction
from rope_shim.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="list the patches for absent packages too"
    )


def run(options: argparse.Namespace) -> int:
    plan = make_plan(Settings.read())
    predictions = list(plan.predictions.values())
    problems = [*plan.problems, *(f"{d.patch.id}: {d.reason}" for d in predictions if d.moved)]
    problems += filter(None, map(_why_unloadable, predictions))
    pth_was_read = rope_shim._place() is not None
    if options.json:
        terminal.print_json(
            {
                "rope_shim": rope_shim.__version__,
                "packages": plan.versions,
                "untested": plan.guess_as_json(),
                "fingerprint": fingerprint(plan.active),
                "pth": pth_was_read,
                "patches": [prediction.as_json() for prediction in predictions],
                "problems": problems,
            }
        )
    else:
        print_heading(plan)
        print()
        everything = options.all or not plan.packages
        uninstalled = [
            each for each in plan.predictions if not everything and missing_package(plan, each)
        ]
        shown = [each for each in predictions if each.patch.id not in uninstalled]
        terminal.print_table(
            [(d.patch.id, f"v{d.patch.version}", d.forecast.value, d.reason) for d in shown],
            header=("PATCH", "VER", "STATE", "REASON"),
        )
        print_uninstalled(plan, uninstalled)
        if not pth_was_read:
            print(
                "\nrope_shim.pth was not read, so patches apply only once vLLM loads its plugins."
            )
    report_problems([*plan.notes, *problems])
    return 1 if problems else 0


def _why_unloadable(prediction: Prediction) -> str:
    patch = prediction.patch
    if patch.is_shipped or not prediction.active:
        return ""
    from rope_shim.harness.switches import switched_off

    try:
        # It may import what it hooks, and would then be applied while it is half loaded.
        with switched_off("all"), redirect_stdout(sys.stderr):
            module = patch.load()
    except (Exception, SystemExit) as error:
        return f"{patch.id} cannot be loaded: {describe(error)}"
    for function in map(patch.function_for, prediction.modules):
        if not callable(getattr(module, function, None)):
            return f"{patch.id} cannot be loaded: {patch.module} has no function `{function}`"
    return ""
