"""Knowing only the releases up to one, which patches would the next have been given?"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from packaging.version import Version

from rope_shim.core import manifest, tested_code
from tests import environments, forks
from tests.matrix import record, rows, wrapped_code

TARGET = 0.75


@dataclass(frozen=True)
class Step:
    row: rows.Row  # the next release
    needed: set  # by both
    carried: set

    @property
    def needless(self):
        return sorted(self.carried - self.needed)


def minors():
    last = {Version(each).release[:2]: each for each in rows.VLLM_RELEASES}
    return [rows.Row(each) for each in last.values()]


def steps():
    patches = manifest.builtin()
    for known, new in zip(minors(), minors()[1:]):
        build = tested_code.Build(["vllm"], Version(known.vllm), wrapped_code.modules_on(new).get)
        had = [each for each in patches.values() if each.default and known.expects(each)]
        carried = set()
        for patch in had:  # what one needs comes before it
            is_there = all(h.module in wrapped_code.modules_on(new) for h in _hooks(patch, known))
            is_alike = not build.why_unlike(tested_code.shipped().get(patch.id, ()))
            if is_there and is_alike and carried >= set(patch.needs):
                carried.add(patch.id)
        yield Step(new, {each.id for each in had if new.expects(each)}, carried)


def _hooks(patch, row):
    return [hook for hook in patch.hooks if row.uses(hook) and hook.module.startswith("vllm.")]


def carrying(step):
    """Every process that a test starts meanwhile has the needless patches too."""
    return mock.patch.dict(os.environ, {environments.WITH: ",".join(step.needless)})


def _verify(row, **variables):
    environment = row.build().install_shim(environments.shim_wheel())
    return forks.report(environment, "verify", **variables)


def probes_made_worse(step):
    with carrying(step):
        found = _verify(step.row)
    return sorted(forks.those(found, "verdict", "made worse", "still wrong", "crashed", "hung"))


def unlike_when_hidden(row):
    """What `verify` calls fixed under the release's true version and not under none, or back."""
    with tempfile.TemporaryDirectory() as folder:
        found = _verify(row, **forks.renumbered(row.build(), Path(folder)))
    fixed, facts = forks.those(found, "verdict", "fixed"), record.read()
    defaults = (each.id for each in manifest.builtin().values() if each.default)
    if fixed == {each for each in defaults if row.name in facts[each].get("wrong", ())}:
        return []  # as the matrix recorded it, which saves the other run
    return sorted(fixed ^ forks.those(_verify(row), "verdict", "fixed"))
