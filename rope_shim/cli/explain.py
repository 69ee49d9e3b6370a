"""describe one patch: what it fixes, where, and how to switch it"""

from __future__ import annotations

import argparse

from rope_shim.cli import terminal
from rope_shim.cli.common import find_decision, report_problems
from rope_shim.core.patch import EVIDENCE, format_range, format_ranges
from rope_shim.core.plan import Decision, make_plan
from rope_shim.core.settings import DISABLE, ENABLE, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a patch id, as `rope-shim status` lists them")


def run(options: argparse.Namespace) -> int:
    plan = make_plan(Settings.read())
    decision = find_decision(plan, options.id)
    if options.json:
        terminal.print_json(_as_json(decision))
    else:
        print(f"{decision.patch.id} v{decision.patch.version}\n")
        terminal.print_table([row for row in _rows(decision) if row[1]], fold=True)
    report_problems(plan.problems)
    return 1 if plan.problems else 0


def _rows(decision: Decision) -> list[tuple[str, str]]:
    patch = decision.patch
    return [
        ("Fixes", patch.summary),
        ("Details", patch.details),
        ("Models", ", ".join(patch.models)),
        ("Releases", format_ranges(patch.requires)),
        ("Not with", format_ranges(patch.unless)),
        ("Devices", ", ".join(patch.devices)),
        ("Acts", patch.condition),
        ("Needs", ", ".join(patch.needs)),
        ("Replaces", ", ".join(patch.replaces)),
        ("In", ", ".join(decision.modules or map(str, patch.hooks))),
        ("Tested on", EVIDENCE[patch.evidence]),
        ("Upstream", patch.upstream),
        ("Here", f"{decision.state.value}: {decision.reason}"),
        ("Turn on", "" if patch.default else f"{ENABLE}={patch.id}"),
        ("Turn off", f"{DISABLE}={patch.id}"),
    ]


def _as_json(decision: Decision) -> dict[str, object]:
    patch = decision.patch
    plain = "summary details models devices condition needs replaces default evidence upstream"
    return {
        **decision.as_json(),
        **{key: getattr(patch, key) for key in plain.split()},
        "requires": {name: format_range(each) for name, each in patch.requires.items()},
        "unless": {name: format_range(each) for name, each in patch.unless.items()},
        "hooks": [str(hook) for hook in patch.hooks],
    }
