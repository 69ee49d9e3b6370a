"""Names the code that a result depends on, so that an edit reruns only what it can affect."""

import ast
import dataclasses
import hashlib
from functools import cache

from tests.environments import ROOT

HOST = "host"  # the checks of a row that belong to no one patch: controls, sweep and plumbing
_PROSE = dict.fromkeys("summary details models acts evidence test upstream links".split(), "")


def of_row(row, patches):
    """One digest for each patch that the row probes, and one for `HOST`."""
    harness = imported_files("tests.matrix.scenarios", "rope_shim.bootstrap", stop_at=_HOST_CHECKS)
    harness |= {ROOT / "tests" / "environments.py", *row.standins}
    common = _digest(harness, row.name, sorted(row.variables))
    own = {
        patch_id: _digest(imported_files(patch.module, _probes_of(patch)), common, _entry(patch))
        for patch_id, patch in patches.items()
    }
    # A patch that is on, probed here or not, may touch the host's checks and the others' probes.
    in_place = [own[each] for each, patch in patches.items() if row.is_in_range(patch)]
    probed = {each: own[each] for each, patch in patches.items() if row.has_packages(patch)}
    return {**probed, HOST: _digest(imported_files(*_HOST_CHECKS), common, in_place)}


_HOST_CHECKS = ("tests.matrix.controls", "tests.matrix.sweep", "tests.matrix.plumbing")


def _probes_of(patch):
    return f"rope_shim.probing.probes.{patch.id.partition('.')[0]}"


def _entry(patch):
    """The manifest's entry, less the words that change no result."""
    return dataclasses.replace(patch, **_PROSE)


def _digest(files, *more):
    content = b"".join(_content(file) for file in sorted(files))
    return hashlib.sha256(content + repr(more).encode()).hexdigest()[:16]


def imported_files(*modules, stop_at=()):
    """The project's files that these modules import, directly or not, even inside a function."""
    barred = {_source(each) for each in stop_at}
    found, waiting = set(), [_source(each) for each in modules]
    while waiting:
        file = waiting.pop()
        if file and file not in found and file not in barred:
            found.add(file)
            waiting += _imports(file)
    return found


@cache
def _content(file):
    """Read once, like the wheel under test, so that an edit made during a run counts as new."""
    return file.read_bytes()


@cache
def _imports(file):
    names = []
    for node in ast.walk(ast.parse(_content(file))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    # The scripts in this folder import one another by their bare names.
    return [_source(name) or _source(f"tests.matrix.{name}") for name in names]


def _source(module):
    path = ROOT.joinpath(*module.split("."))
    return next((f for f in (path.with_suffix(".py"), path / "__init__.py") if f.is_file()), None)
