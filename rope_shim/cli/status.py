"""show what each patch will do in this environment"""

from __future__ import annotations

import argparse
import sys

import rope_shim
from rope_shim.cli import terminal
from rope_shim.cli.common import heading, report_problems
from rope_shim.core.plan import make_plan
from rope_shim.core.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    plan = make_plan(Settings.read())
    decisions = list(plan.decisions.values())
    problems = [*plan.problems, *(f"{d.patch.id}: {d.reason}" for d in decisions if d.moved)]
    pth_was_read = any(finder is rope_shim._Tripwire for finder in sys.meta_path)
    if options.json:
        terminal.print_json(
            {
                "rope_shim": rope_shim.__version__,
                "packages": plan.versions,
                "pth": pth_was_read,
                "patches": [decision.as_json() for decision in decisions],
                "problems": problems,
            }
        )
    else:
        print(heading(plan) + "\n")
        terminal.print_table(
            [(d.patch.id, f"v{d.patch.version}", d.state.value, d.reason) for d in decisions],
            header=("PATCH", "VER", "STATE", "REASON"),
        )
        if not pth_was_read:
            print(
                "\nrope_shim.pth was not read, so patches apply only once vLLM loads its plugins."
            )
    report_problems(problems)
    return 1 if problems else 0
