"""Reads each draw three ways: by stock vLLM, by the shim in strict mode, and by transformers."""

import json
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests import environments
from tests.census.run import oracle, script
from tests.differential import draws, judge
from tests.matrix.rows import find_row

QUICK, LONG = 200, 5000
CHECKED = 10  # `check` is slower, and takes one draw for every so many
SIDES = {"stock": {"ROPE_SHIM_DISABLE": "all"}, "shim": {"ROPE_SHIM_STRICT": "1"}}


def _answer(environment, module, count, **variables):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "answer.json")
        script(
            environment, f"tests.differential.{module}", output, count, timeout=3600, **variables
        )
        return json.loads(output.read_text())


def compare(release, count):
    """The faults, and how many draws ended in each way."""
    environment = find_row(release).build().install_shim(environments.shim_wheel())
    with ThreadPoolExecutor() as pool:
        sides = [pool.submit(_answer, environment, "observe", count, **v) for v in SIDES.values()]
        reference = _answer(oracle(), "reference", count)
        verdicts = _answer(environment, "verdicts", count // CHECKED)
    stock, shim = (each.result() for each in sides)
    faults, tally = [], Counter()
    for number, (answer, *seen) in enumerate(zip(reference, stock["draws"], shim["draws"])):
        draw, due = draws.draw(number), answer and answer[stock["transformers"]]
        where = f"{release}, draw {number} ({draw.family} saved {draw.saved}; {draw.how})"
        faults += [f"{where}: {fault}" for fault in judge.faults(draw, due, *seen)]
        tally[_outcome(due, *seen)] += 1
        if number < len(verdicts) and (said := verdicts[number]):
            for side, each in zip(("stock", "patched"), seen):
                tally[f"check {(how := judge.agreement(draw, due, each, said[side]))}"] += 1
                if how == "disagrees":
                    faults.append(f"{where}: check calls {side} {said[side]}: {said['why']}")
    if min(tally["right on both"], tally["cured"]) < count / 20:
        faults.append(f"{release}: so few draws were compared that the test may be blind: {tally}")
    return faults, tally


def _outcome(due, stock, shim):
    if due is None:
        return "refused"
    if judge.is_right(due, shim):
        return "right on both" if judge.is_right(due, stock) else "cured"
    return "starts on neither" if "error" in shim else "wrong on both"
