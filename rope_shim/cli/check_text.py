"""Prints `check`'s report for a person."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from rope_shim.checking.logprobs.plan import STEPS
from rope_shim.checking.logprobs.runner import SIDES
from rope_shim.checking.read.spellings import shown
from rope_shim.cli import terminal
from rope_shim.cli.common import print_heading
from rope_shim.core.errors import printable
from rope_shim.core.plan import Plan
from rope_shim.core.planner import Prediction

METHODS = {
    "model": "each layer's attention scores, against transformers",
    "table": "only the rope's table, against a float64 reference",
    None: "nothing",
}
_VERDICTS = {
    ("right", "right"): "right, with or without rope-shim",
    ("wrong", "right"): "wrong on stock vLLM, right with rope-shim",
    ("unchecked", "right"): "right with rope-shim, unchecked on stock vLLM",
    ("wrong", "unchecked"): "wrong on stock vLLM; with rope-shim unchecked, see below",
    ("right", "wrong"): "right on stock vLLM, but WRONG with rope-shim",
}


def print_report(plan: Plan, report: dict[str, Any]) -> None:
    print_heading(plan)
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
        rows.append(("the draft's weights", *cells))
    rows += _engine_rows(report["engine"]) if report["engine"] else []
    if rows:
        terminal.print_table(rows, header=("PART", "STOCK", "ERROR", "PATCHED", "ERROR"))
        print()
    terminal.print_table(_notes(plan, report), fold=True)


def _engine_rows(engine: dict[str, Any]) -> list[tuple[str, ...]]:
    by_side = [{each["step"]: each for each in engine[side]["steps"]} for side in SIDES]
    return [
        (f"engine: {name}", *(cell for steps in by_side for cell in _step_cells(steps.get(name))))
        for name in ("start", *STEPS)
        if any(name in steps for steps in by_side)
    ]


def _step_cells(step: dict[str, Any] | None) -> tuple[str, str]:
    if step is None or step["error"] is None:
        return "-" if step is None else step["verdict"].replace("wrong", "crashed"), "-"
    return step["verdict"], f"{step['error']:.2g}"


def _engine_compared(engine: dict[str, Any] | None) -> Iterator[str]:
    if not engine or not (steps := [s for s in engine["patched"]["steps"] if s["limit"]]):
        return
    used = engine["patched"]["settings"]
    how = [used["device"], used["dtype"], "eager" if used["eager"] else "compiled"]
    how += [f"blocks of {used['block_size']}"]
    how += [f"chunks of {used['chunk']:,}" if used["chunk"] < engine["tokens"] else "no chunks"]
    how += [f"{used['kv_cache_dtype']} KV cache"] * (used["kv_cache_dtype"] != "auto")
    how += [f"{used['tensor_parallel_size']} ranks"] * (used["tensor_parallel_size"] > 1)
    yield (
        f"log-probs in the engine ({', '.join(how)}), to position {engine['tokens']:,}. Rounding "
        f"sets the limit at {steps[0]['limit']:.2g}, and a planted fault gives "
        f"{steps[0]['planted']:.2g}"
    )


def _rope_cells(found: dict[str, Any]) -> tuple[str, str]:
    if found["worst_error"] is None:
        return "unchecked" if found["failure"] == "not compared" else "crashed", "-"
    return "right" if found["right"] else "wrong", f"{found['worst_error']:.2g}"


def _mtp_cells(missed: list[str] | None) -> tuple[str, str]:
    if missed is None:
        return "unchecked", "-"
    return ("wrong", f"{len(missed)} missed") if missed else ("right", "-")


def _verdict(plan: Plan, report: dict[str, Any]) -> str:
    sides = report["stock"], report["patched"]
    otherwise = "WRONG, even with rope-shim" if sides[1] == "wrong" else "unchecked, see below"
    said = _VERDICTS.get(sides, otherwise)
    if any(fault["cause"] == "refused" for fault in report["faults"]["stock"]):
        return f"stock vLLM refuses this line; {sides[1]} with rope-shim"
    if sides != ("right", "wrong"):
        return said
    if own := [each for each, found in plan.predictions.items() if _is_private(found)]:
        return f"{said}; try it without your own {', '.join(own)}"
    return f"{said}; please report this"


def _is_private(prediction: Prediction) -> bool:
    return prediction.active and not prediction.patch.is_shipped


def _notes(plan: Plan, report: dict[str, Any]) -> list[tuple[str, str]]:
    reasons, saved = report["unchecked_because"], report["table_bytes_saved"]
    sections = {
        "Verdict": [_verdict(plan, report)],
        "Compared": [
            METHODS[report["comparison"]],
            report["tower_compared"] and f"what the {report['tower_compared']} tower puts out",
            *report["draft_compared"],
            *_engine_compared(report["engine"]),
        ],
        "Patches that matter": [", ".join(report["patches"]) or "none"],
        **{f"{side.title()} fails": list(map(_fault, report["faults"][side])) for side in SIDES},
        "Cure": report["cures"],
        "Trainers disagree": list(map(_disagreement, report["disagreements"])),
        "Deliberate": [
            f"{summary} ({name} in docs/differences.md)"
            for rope in report["ropes"]
            for name, summary in rope["patched"]["differences"].items()
        ],
        "Memory": [f"{saved / 1e6:,.0f} MB saved in each worker, by a cut table" * bool(saved)],
        "Unchecked because": reasons,
        "Not checked": [each for each in report["not_checked"] if each not in reasons],
    }
    return [
        ("" if number else label, line)
        for label, lines in sections.items()
        for number, line in enumerate(dict.fromkeys(filter(None, lines)))
    ]


def _disagreement(found: dict[str, Any]) -> str:
    return (
        f"for {found['layers']}, transformers reads {found['setting']} from this file as "
        f"{shown(found['transformers'])}, and vLLM with rope-shim as {shown(found['vllm'])}"
    )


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
