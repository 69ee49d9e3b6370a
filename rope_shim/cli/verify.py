"""run each patch's probe on this install and device, unpatched and patched"""

from __future__ import annotations

import argparse
import itertools
import platform
from typing import TYPE_CHECKING, Any

from rope_shim import __version__
from rope_shim.cli import terminal
from rope_shim.cli.common import (
    find_prediction,
    missing_package,
    print_heading,
    print_uninstalled,
    report_problems,
)
from rope_shim.cli.redact import redact
from rope_shim.core.errors import printable
from rope_shim.core.packages import find_package
from rope_shim.core.patch import SPEED_UP, WARNING
from rope_shim.core.plan import Plan, how_to_turn_on, make_plan
from rope_shim.core.planner import Prediction
from rope_shim.core.settings import Settings
from rope_shim.probing import verdict
from rope_shim.probing.finding import ABSENT, RIGHT, WRONG, Finding

if TYPE_CHECKING:
    from rope_shim.probing.runner import Run

REPORT_FORMAT = 1
# Without a speed-up or a warning, nothing is computed wrongly.
_WORDS = {
    (SPEED_UP, WRONG): "slow",
    (SPEED_UP, RIGHT): "fast",
    (WARNING, WRONG): "silent",
    (WARNING, RIGHT): "says so",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="patches to verify (default: all)")
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=60,
        metavar="SECONDS",
        help="how long one probe may take (default: 60)",
    )


def run(options: argparse.Namespace) -> int:
    from rope_shim.probing.runner import run_both_ways  # asyncio would slow the other commands

    plan = make_plan(Settings.read())
    chosen = plan.predictions
    if options.ids:
        chosen = {each.lower(): find_prediction(plan, each) for each in options.ids}
    runnable = [patch_id for patch_id in chosen if not missing_package(plan, patch_id)]

    done = itertools.count(1)
    terminal.progress(f"running {len(runnable)} probes, unpatched and patched")
    stock, patched = run_both_ways(
        runnable,
        options.timeout,
        lambda patch_id: terminal.progress(f"[{next(done)}/{2 * len(runnable)}] {patch_id}"),
    )
    terminal.progress("")

    results = [_result(plan, prediction, stock, patched) for prediction in chosen.values()]
    device = patched.device or stock.device or None
    if options.json:
        terminal.print_json(_report(plan, device, results))
    else:
        shown = chosen if options.ids else runnable
        _print(plan, device, [each for each in results if each["id"] in shown])
        print_uninstalled(plan, [patch_id for patch_id in chosen if patch_id not in shown])
    report_problems(plan.problems)
    return int(bool(plan.problems) or any(each["verdict"] in verdict.FAILURES for each in results))


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError("must be a positive number of seconds")
    return float(text)


def _result(plan: Plan, prediction: Prediction, stock: Run, patched: Run) -> dict[str, Any]:
    patch_id = prediction.patch.id
    not_run = Finding(ABSENT, detail=f"{missing_package(plan, patch_id)} is not installed")
    before, after = stock.findings.get(patch_id, not_run), patched.findings.get(patch_id, not_run)
    state, reason = patched.states.get(patch_id, (prediction.forecast.value, prediction.reason))
    turn_on = how_to_turn_on(plan, patch_id) if after.outcome == WRONG else ""
    return {
        **prediction.as_json(),
        "kind": prediction.patch.kind,
        "state": state,
        "reason": reason,
        "verdict": verdict.judge(
            prediction, before, after, in_place=state in ("applied", "failed")
        ),
        "before": before.as_json(),
        "after": after.as_json(),
        "turn_on": turn_on or None,
    }


def _report(plan: Plan, device: str | None, results: list[dict[str, Any]]) -> dict[str, Any]:
    for result in results:
        result["reason"] = redact(result["reason"])
        for finding in (result["before"], result["after"]):
            finding["detail"] = redact(finding["detail"])
    others = filter(None, map(find_package, ("torch", "torch_npu", "transformers", "wrapt")))
    return {
        "format": REPORT_FORMAT,
        "rope_shim": __version__,
        "python": platform.python_version(),
        "machine": platform.machine(),
        "device": device,
        "packages": {**plan.versions, **{each.name: each.version or None for each in others}},
        "untested": plan.guess_as_json(),
        "patches": results,
        # A problem's own words are mostly a path; `status` has them.
        "problems": len(plan.problems),
    }


def _print(plan: Plan, device: str | None, results: list[dict[str, Any]]) -> None:
    print_heading(plan, f"; device {device}" if device else "")
    print()
    terminal.print_table(
        [
            (r["id"], r["verdict"], _brief(r, "before"), _brief(r, "after"), _note(r))
            for r in results
        ],
        header=("PATCH", "VERDICT", "BEFORE", "AFTER", "NOTE"),
    )
    for result in results:
        if result["verdict"] in verdict.FAILURES and result["state"] != "applied":
            lines = [
                f"{result['id']} is {result['state']} ({result['reason']}), and its probe fails."
            ]
            lines += [f"To turn it on: {result['turn_on']}"] if result["turn_on"] else []
            print("\n" + "\n".join(map(printable, lines)))


def _brief(result: dict[str, Any], side: str) -> str:
    outcome, error = result[side]["outcome"], result[side]["error"]
    if outcome == ABSENT:
        return "-"
    return _WORDS.get((result["kind"], outcome), str(outcome)) if error is None else f"{error:.2g}"


def _note(result: dict[str, Any]) -> str:
    if result["verdict"] in (verdict.OPT_IN, verdict.OPTIONAL):
        return str(result["turn_on"] or "")
    telling = result["verdict"] in (verdict.FIXED, verdict.UNTRIED, result["before"]["outcome"])
    return str(result["before" if telling else "after"]["detail"])
