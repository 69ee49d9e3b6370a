"""describe one patch: what it fixes, where, and how to switch it"""

from __future__ import annotations

import argparse

from rope_shim.cli import terminal
from rope_shim.cli.common import find_prediction, report_problems
from rope_shim.core.patch import EVIDENCE, format_range, format_ranges
from rope_shim.core.plan import make_plan
from rope_shim.core.planner import Prediction
from rope_shim.core.settings import DISABLE, ENABLE, Settings
from rope_shim.core.shipped import replaced_by


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a patch id, as `rope-shim status` lists them")


def run(options: argparse.Namespace) -> int:
    plan = make_plan(Settings.read())
    prediction = find_prediction(plan, options.id)
    if options.json:
        terminal.print_json(_as_json(prediction))
    else:
        print(f"{prediction.patch.id} v{prediction.patch.version}\n")
        terminal.print_table([row for row in _rows(prediction) if row[1]], fold=True)
    report_problems(plan.problems)
    return 1 if plan.problems else 0


def _rows(prediction: Prediction) -> list[tuple[str, str]]:
    patch = prediction.patch
    return [
        ("Fixes", patch.summary),
        ("Kind", patch.kind),
        ("Details", patch.details),
        ("Models", ", ".join(patch.models)),
        ("Releases", format_ranges(patch.requires)),
        ("Not with", format_ranges(patch.unless)),
        ("Devices", ", ".join(patch.devices)),
        ("Applies", patch.condition),
        ("Acts", patch.acts),
        ("Needs", ", ".join(patch.needs)),
        ("Comes after", ", ".join(patch.after)),
        ("Replaces", ", ".join(patch.replaces or replaced_by(patch.id))),
        ("In", ", ".join(prediction.modules or map(str, patch.hooks))),
        ("Tested on", EVIDENCE[patch.evidence]),
        ("Test", patch.test),
        ("Upstream", " ".join((patch.upstream, *patch.links))),
        ("Here", f"{prediction.forecast.value}: {prediction.reason}"),
        ("Turn on", "" if patch.default else f"{ENABLE}={patch.id}"),
        ("Turn off", f"{DISABLE}={patch.id}"),
    ]


def _as_json(prediction: Prediction) -> dict[str, object]:
    patch = prediction.patch
    plain = (
        "summary kind details models devices condition acts needs after default evidence test "
        "upstream links"
    )
    return {
        **prediction.as_json(),
        **{key: getattr(patch, key) for key in plain.split()},
        "replaces": patch.replaces or replaced_by(patch.id),
        "requires": {name: format_range(each) for name, each in patch.requires.items()},
        "unless": {name: format_range(each) for name, each in patch.unless.items()},
        "hooks": [str(hook) for hook in patch.hooks],
    }
