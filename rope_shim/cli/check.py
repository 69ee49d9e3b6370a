"""say whether a model's rotary embedding is right on this install, unpatched and patched"""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rope_shim import __version__
from rope_shim.checking.read.files import parse_json
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.cli import terminal
from rope_shim.cli.common import UsageError, heading, report_problems
from rope_shim.core.errors import ShimError, printable
from rope_shim.core.packages import locate
from rope_shim.core.plan import Plan, make_plan
from rope_shim.core.settings import Settings

REPORT_FORMAT = 1
SIDES = ("stock", "patched")
ALWAYS_UNCHECKED = "the device's kernels (see verify)"
METHODS = {
    "model": "each layer's attention scores, against transformers",
    "table": "only the rope's table, against a float64 reference",
    None: "nothing",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder, a config.json or a hub id")
    parser.add_argument("--max-model-len", metavar="N", help="as for vLLM")
    parser.add_argument("--hf-overrides", metavar="JSON", help="as for vLLM")
    parser.add_argument("--strict", action="store_true", help="exit 1 on `unchecked` as well")
    parser.epilog = "Any other flag is read as `vllm serve` reads it. No remote code is ever run."
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the error against position, as PNG or SVG"
    )


def run(options: argparse.Namespace) -> int:
    from rope_shim.checking import runner  # asyncio would slow the other commands

    plan = make_plan(Settings.read())
    if options.plot:
        _require_plottable(options.plot)
    try:
        runner.refuse_early(options.model, options.flags, _glimpsed(options))
        if "vllm" not in plan.packages:
            raise ShimError("check needs vLLM, which is not installed")
        answer = runner.ask_vllm(options.model, _flags(options), terminal.progress)
    except BadInput as error:
        raise UsageError(printable(str(error))) from None
    except ShimError as error:
        raise ShimError(printable(str(error))) from None
    finally:
        terminal.progress("")

    report = _report(plan, options.model, answer)
    if options.json:
        terminal.print_json(report)
    else:
        _print(plan, report)
    report_problems(plan.problems)
    if options.plot:
        _plot(plan, report, options.plot)
    failing = ("wrong", "unchecked") if options.strict else ("wrong",)
    return int(report["patched"] in failing or bool(plan.problems))


def _flags(options: argparse.Namespace) -> list[str]:
    ours = {"--max-model-len": options.max_model_len, "--hf-overrides": options.hf_overrides}
    return [*(f"{flag}={value}" for flag, value in ours.items() if value), *options.flags]


def _glimpsed(options: argparse.Namespace) -> ServeLine:
    """Only to refuse at once what is plainly bad. The flags are vLLM's to read."""
    found: dict[str, Any] = {}
    found["hf_overrides"] = parse_json(options.hf_overrides or "{}", "--hf-overrides")
    with suppress(TypeError, ValueError):
        found["max_model_len"] = int(options.max_model_len)
    return ServeLine(found)


def _require_plottable(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("--plot needs a file name that ends in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise UsageError(printable(f"--plot: there is no folder {path.parent}"))
    if locate("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: pip install matplotlib")


def _report(plan: Plan, model: str, answer: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": REPORT_FORMAT,
        "rope_shim": __version__,
        "packages": plan.versions,
        "model": model,
        **answer,
        "cures": [*answer["cures"], *_other_cures(plan, answer)],
        "not_checked": [*answer["not_checked"], ALWAYS_UNCHECKED],
    }


def _other_cures(plan: Plan, answer: dict[str, Any]) -> Iterator[str]:
    if any(fault["cause"] == "length" for fault in answer["faults"]["patched"]):
        yield "a shorter --max-model-len"
    for patch_id in answer["patches"]:
        upstream = plan.predictions[patch_id].patch.upstream
        if upstream.startswith("fixed in"):
            yield f"without rope-shim, a later release: {patch_id} is {upstream}"


def _print(plan: Plan, report: dict[str, Any]) -> None:
    print(heading(plan))
    print(printable(f"{report['model']}, up to {report['max_model_len']:,} tokens") + "\n")
    rows = [
        (
            f"{rope['layers']}: {rope['type']}, {rope['rotary_dim']} of {rope['head_size']} dims",
            *(cell for side in SIDES for cell in _rope_cells(rope[side])),
        )
        for rope in report["ropes"]
    ]
    if report["mtp"]:
        cells = (cell for side in SIDES for cell in _mtp_cells(report["mtp"][side]))
        rows.append(("MTP weights", *cells))
    if rows:
        terminal.print_table(rows, header=("PART", "STOCK", "ERROR", "PATCHED", "ERROR"))
        print()
    terminal.print_table(_notes(report), fold=True)


def _rope_cells(found: dict[str, Any]) -> tuple[str, str]:
    if found["worst_error"] is None:
        return "unchecked" if found["failure"] == "not compared" else "crashed", "-"
    return "right" if found["right"] else "wrong", f"{found['worst_error']:.2g}"


def _mtp_cells(missed: list[str] | None) -> tuple[str, str]:
    if missed is None:
        return "unchecked", "-"
    return ("wrong", f"{len(missed)} missed") if missed else ("right", "-")


def _notes(report: dict[str, Any]) -> list[tuple[str, str]]:
    verdicts = {
        ("right", "right"): "right, with or without rope-shim",
        ("wrong", "right"): "wrong on stock vLLM, right with rope-shim",
        ("unchecked", "right"): "right with rope-shim, unchecked on stock vLLM",
        ("wrong", "unchecked"): "wrong on stock vLLM; with rope-shim unchecked, see below",
        ("right", "wrong"): "right on stock vLLM, but WRONG with rope-shim; please report this",
    }
    is_wrong = report["patched"] == "wrong"
    otherwise = "WRONG, even with rope-shim" if is_wrong else "unchecked, see below"
    ropes, mtp = report["ropes"], report["mtp"] or {}
    sections = {
        "Verdict": [verdicts.get((report["stock"], report["patched"]), otherwise)],
        "Compared": [METHODS[report["comparison"]]],
        "Patches that matter": [", ".join(report["patches"]) or "none"],
        **{f"{side.title()} fails": list(map(_fault, report["faults"][side])) for side in SIDES},
        "Cure": report["cures"],
        "MTP": [] if mtp else ["the config declares none"],
        "MTP misses": (mtp.get("patched") or [])[:3],
        "Deliberate": [
            f"{summary} ({name} in docs/differences.md)"
            for rope in ropes
            for name, summary in rope["patched"]["differences"].items()
        ],
        "Not checked": report["not_checked"],
    }
    return [
        ("" if number else label, line)
        for label, lines in sections.items()
        for number, line in enumerate(dict.fromkeys(filter(None, lines)))
    ]


def _fault(fault: dict[str, Any]) -> str:
    where = f" in {_layers(fault['layers'])}" if fault["layers"] else ""
    return f"{fault['cause']}{where}: {fault['detail']}"


def _layers(names: list[str]) -> str:
    """Such as "layers 0-2, 5" or "the indexer of layer 3"."""
    if not names[0][0].isdigit():
        return ", ".join(names)
    numbers = sorted({int(re.split(r"\D", name)[0]) for name in names})
    runs = [
        [number for _, number in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    part = "the indexer of " if all("indexer" in name for name in names) else ""
    return f"{part}layer{'s' if numbers[1:] else ''} {listed}"


def _plot(plan: Plan, report: dict[str, Any], path: Path) -> None:
    from rope_shim.checking import plot

    if not report["ropes"]:
        raise UsageError("no rope was checked, so there is nothing to plot")
    title = printable(f"{report['model']} on {plan.packages['vllm']}")
    try:
        plot.draw(report, title, path)
    except OSError as error:
        raise UsageError(printable(f"cannot write {path}: {error.strerror}")) from None
