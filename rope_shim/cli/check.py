"""say whether a model's rotary embedding is right on this install, unpatched and patched"""

from __future__ import annotations

import argparse
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rope_shim import __version__
from rope_shim.checking.logprobs.plan import FEWEST_TOKENS, MOST_TOKENS, USUAL_TOKENS, Wishes
from rope_shim.checking.read import serve_line
from rope_shim.checking.read.limits import BadInput
from rope_shim.cli import terminal
from rope_shim.cli.check_text import print_report
from rope_shim.cli.common import UsageError, report_problems
from rope_shim.core.errors import ShimError, describe, printable
from rope_shim.core.packages import locate
from rope_shim.core.plan import Plan, make_plan
from rope_shim.core.settings import Settings

REPORT_FORMAT = 1
BROKE = 3
WITHOUT_ENGINE = "the device's kernels, the runner and the KV cache (see --engine)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # it would take some of vLLM's flags
    parser.usage = "%(prog)s [OPTION ...] [vllm serve] MODEL [FLAG ...]"
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 on `unchecked` as well, and where transformers reads the config otherwise",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the error against position, as PNG or SVG"
    )
    parser.add_argument(
        "--engine",
        action="store_true",
        help="also serve a miniature in the whole engine, on this device, and compare log-probs",
    )
    parser.add_argument(
        "--engine-tokens",
        type=int,
        metavar="N",
        help=f"the length of its long prompts (default {USUAL_TOKENS:,}); implies --engine",
    )
    parser.add_argument(
        "--engine-timeout",
        type=float,
        metavar="SECONDS",
        help="how long its start or any one step may take (default 600); implies --engine",
    )
    parser.epilog = (
        "The rest is read as `vllm serve` reads it, with --max-model-len, --hf-overrides, --model "
        "and --config. MODEL is a folder, a config.json or a hub id. No remote code is ever run."
    )


def run(options: argparse.Namespace) -> int:
    try:
        return _run(options)
    except BadInput as error:
        raise UsageError(str(error)) from None
    except (UsageError, ShimError, BrokenPipeError):
        raise
    except Exception as error:  # Python's own exit code is 1, which would call the model wrong
        said = f"check itself failed, so nothing is known of the model: {describe(error)}"
        print(f"rope-shim: {printable(said)}", file=sys.stderr)
        return BROKE


def _run(options: argparse.Namespace) -> int:
    from rope_shim.checking import runner  # asyncio would slow the other commands

    plan, words = make_plan(Settings.read()), serve_line.without_command(options.flags)
    if options.plot:
        _require_plottable(options.plot)
    engine = _engine_wishes(options)
    runner.refuse_early(words)
    if "vllm" not in plan.packages:
        raise ShimError("check needs vLLM, which is not installed")
    try:
        with _signals_as_ctrl_c():
            report = _report(plan, runner.ask_vllm(words, terminal.progress, engine))
    except BadInput:
        if not plan.problems:
            raise
        report_problems(plan.problems)  # for which the shim refuses any line
        return 1
    finally:
        terminal.progress("")

    if options.json:
        terminal.print_json(report)
    else:
        print_report(plan, report)
    report_problems(plan.problems)
    if options.plot:
        _plot(plan, report, options.plot)
    is_in_doubt = report["patched"] == "unchecked" or bool(report["disagreements"])
    is_wrong = report["patched"] == "wrong" or bool(plan.problems)
    return int(is_wrong or (options.strict and is_in_doubt))


def _engine_wishes(options: argparse.Namespace) -> Wishes | None:
    given = {"tokens": options.engine_tokens, "timeout": options.engine_timeout}
    given = {key: each for key, each in given.items() if each is not None}
    wishes = Wishes(**given)
    if not FEWEST_TOKENS <= wishes.tokens <= MOST_TOKENS:
        raise UsageError(f"--engine-tokens must be from {FEWEST_TOKENS} to {MOST_TOKENS:,}")
    if not 0 < wishes.timeout < math.inf:
        raise UsageError("--engine-timeout must be a number of seconds above 0")
    return wishes if options.engine or given else None


@contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """So that a job that is cancelled, too, ends its engine and removes its files."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, signal.default_int_handler)
        yield


def _require_plottable(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError("--plot needs a file name that ends in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise UsageError(printable(f"--plot: there is no folder {path.parent}"))
    if locate("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: pip install matplotlib")


def _report(plan: Plan, answer: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": REPORT_FORMAT,
        "rope_shim": __version__,
        "packages": plan.versions,
        "untested": plan.guess_as_json(),
        **answer,
        "cures": [*answer["cures"], *_other_cures(plan, answer)],
        "not_checked": answer["not_checked"] + [WITHOUT_ENGINE] * (not answer["engine"]),
    }


def _other_cures(plan: Plan, answer: dict[str, Any]) -> Iterator[str]:
    if any(fault["cause"] == "length" for fault in answer["faults"]["patched"]):
        yield "a shorter --max-model-len"
    for patch_id in answer["patches"]:
        upstream = plan.predictions[patch_id].patch.upstream
        if upstream.startswith("fixed in"):
            yield f"without rope-shim, a later release: {patch_id} is {upstream}"


def _plot(plan: Plan, report: dict[str, Any], path: Path) -> None:
    from rope_shim.checking import plot

    if not (report["ropes"] or plot.has_engine_curve(report)):
        raise UsageError("no rope was checked, so there is nothing to plot")
    title = printable(f"{report['model']} on {plan.packages['vllm']}")
    try:
        plot.draw(report, title, path)
    except OSError as error:
        raise UsageError(printable(f"cannot write {path}: {error.strerror}")) from None
