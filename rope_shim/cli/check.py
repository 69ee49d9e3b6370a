"""say whether a model's rotary embedding is right on this install, unpatched and patched"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from rope_shim import __version__
from rope_shim.cli import terminal
from rope_shim.cli.common import UsageError, heading, report_problems
from rope_shim.core.errors import ShimError, printable
from rope_shim.core.packages import locate
from rope_shim.core.plan import Plan, make_plan
from rope_shim.core.settings import Settings

REPORT_FORMAT = 1
SIDES = ("stock", "patched")
ALWAYS_UNCHECKED = "the device's kernels, and how media get their positions (see verify)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder, a config.json or a hub id")
    parser.add_argument(
        "--max-model-len", type=_length, metavar="N", help="as for vLLM, such as 32768 or 32K"
    )
    parser.add_argument("--hf-overrides", default="{}", metavar="JSON", help="as for vLLM")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the error against position, as PNG or SVG"
    )


def run(options: argparse.Namespace) -> int:
    from rope_shim.checking import limits, runner, source  # they would slow the other commands

    plan = make_plan(Settings.read())
    if options.plot:
        _require_plottable(options.plot)
    try:
        overrides = source.parse_json(options.hf_overrides, "--hf-overrides")
        request = runner.prepare(options.model, overrides, options.max_model_len)
        if "vllm" not in plan.packages:
            raise ShimError("check needs vLLM, which is not installed")
        terminal.progress("building the model's rope, unpatched and patched")
        answer = runner.ask_vllm(request)
    except limits.BadInput as error:
        raise UsageError(printable(str(error))) from None
    except ShimError as error:
        raise ShimError(printable(str(error))) from None
    finally:
        terminal.progress("")

    report = _report(plan, options.model, request, answer)
    if options.json:
        terminal.print_json(report)
    else:
        _print(plan, report)
    report_problems(plan.problems)
    if options.plot:
        _plot(plan, report, options.plot)
    return int(report["patched"] == "wrong" or bool(plan.problems))


def _length(text: str) -> int:
    """vLLM's suffixes: k and m are powers of 1,000, K and M of 1,024."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kKmM]?)", text)
    units = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
    if not match or (length := int(float(match[1]) * units[match[2]])) < 1:
        raise argparse.ArgumentTypeError("must be a positive number of tokens")
    return length


def _require_plottable(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("--plot needs a file name that ends in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise UsageError(printable(f"--plot: there is no folder {path.parent}"))
    if locate("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: pip install matplotlib")


def _report(
    plan: Plan, model: str, request: dict[str, Any], answer: dict[str, Any]
) -> dict[str, Any]:
    mtp = answer["mtp"] or (dict.fromkeys(SIDES) if request["has_mtp"] else None)
    not_checked = [*request["not_checked"], *answer["not_checked"], ALWAYS_UNCHECKED]
    if answer["mtp"] and answer["mtp"]["patched"] is None:
        not_checked.insert(0, "the MTP weights: it is not known how this vLLM finds this model's")

    def verdict(side: str) -> str:
        if (mtp and mtp[side]) or not all(rope[side]["right"] for rope in answer["ropes"]):
            return "wrong"
        return "right" if answer["ropes"] else "unchecked"

    return {
        "format": REPORT_FORMAT,
        "rope_shim": __version__,
        "packages": plan.versions,
        "model": model,
        **{side: verdict(side) for side in SIDES},
        **answer,
        "mtp": mtp,
        "not_checked": not_checked,
    }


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
        return "crashed", "-"
    return "right" if found["right"] else "wrong", f"{found['worst_error']:.2g}"


def _mtp_cells(missed: list[str] | None) -> tuple[str, str]:
    if missed is None:
        return "unchecked", "-"
    return ("wrong", f"{len(missed)} missed") if missed else ("right", "-")


def _notes(report: dict[str, Any]) -> list[tuple[str, str]]:
    verdicts = {
        ("right", "right"): "right, with or without rope-shim",
        ("wrong", "right"): "wrong on stock vLLM, right with rope-shim",
        ("right", "wrong"): "right on stock vLLM, but WRONG with rope-shim; please report this",
    }
    otherwise = "WRONG, even with rope-shim" if report["patched"] == "wrong" else "no rope checked"
    ropes, mtp = report["ropes"], report["mtp"] or {}
    sections = {
        "Verdict": [verdicts.get((report["stock"], report["patched"]), otherwise)],
        "Patches that matter": [", ".join(report["patches"]) or "none"],
        "Stock fails": [rope["stock"]["failure"] for rope in ropes],
        "Patched fails": [rope["patched"]["failure"] for rope in ropes],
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


def _plot(plan: Plan, report: dict[str, Any], path: Path) -> None:
    from rope_shim.checking import plot

    if not report["ropes"]:
        raise UsageError("no rope was checked, so there is nothing to plot")
    title = printable(f"{report['model']} on {plan.packages['vllm']}")
    try:
        plot.draw(report, title, path)
    except OSError as error:
        raise UsageError(printable(f"cannot write {path}: {error.strerror}")) from None
