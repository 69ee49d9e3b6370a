"""The sessions behind the Makefile. tests/environments.py builds their environments, with uv."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from rope_shim.core import manifest
from tests import environments
from tests.matrix import pages, rows, run, trial

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "unit", "releases"]

ROWS = rows.all_rows()
# These import torch or vLLM, so they run inside a release's environment.
BESIDE_VLLM = [environments.ROOT / "tests" / name for name in ("rotary", "patches")]


def pytest(session, *args):
    session.run(sys.executable, "-m", "pytest", "-q", *args, *session.posargs)


def is_green(session, row):
    faults = run.run_row(row)
    for fault in faults:
        session.warn(fault)
    return not faults


@nox.session
def lint(session):
    session.run(sys.executable, "-m", "ruff", "check", ".")
    session.run(sys.executable, "-m", "ruff", "format", "--check", ".")
    session.run(sys.executable, "-m", "mypy")


@nox.session
def unit(session):
    """The unit tests, real installs, and `rope-shim verify` on real releases."""
    pytest(session, "-m", "not engine", *(f"--ignore={folder}" for folder in BESIDE_VLLM))


@nox.session
@nox.parametrize("name", rows.SLICE, ids=rows.SLICE)
def releases(session, name):
    """A slice of the matrix, and the patches' own tests on those releases."""
    row = rows.find_row(name)
    if not is_green(session, row):
        session.error(f"{name} is red")
    environment = row.build()
    with session.chdir(environment.path):
        command = (environment.python, "-m", "pytest", "-q", *BESIDE_VLLM, *session.posargs)
        variables = environments.clean_environ(**row.variables)
        session.run(*command, env=variables, include_outer_env=False, external=True)


@nox.session
def engine(session):
    pytest(session, "tests/engine")


@nox.session
def matrix(session):
    """Every row that is not green yet, or else the rows named after `--`."""
    chosen = [rows.find_row(name) for name in session.posargs] or ROWS
    failed = []
    for number, row in enumerate(chosen, 1):
        resumed = not session.posargs and run.green_result(row)
        session.log(f"[{number}/{len(chosen)}] {row.name}{': green already' if resumed else ''}")
        if not resumed and not is_green(session, row):
            failed.append(row.name)
    if failed:
        session.error(f"red: {', '.join(failed)}")

    patches = manifest.builtin()
    pages.CATALOGUE.write_text(pages.catalogue(patches))
    results = {row.name: run.green_result(row) for row in ROWS}
    if all(results.values()):
        pages.COMPATIBILITY.write_text(pages.compatibility(patches, ROWS, results))
        session.log(f"all {len(ROWS)} rows are green; the table in the docs is up to date")


@nox.session(name="try")
def try_release(session):
    """Says which ranges a new vLLM release can join, and which patches it makes needless."""
    if len(session.posargs) != 1:
        session.error("name one release: make try RELEASE=0.36.0")
    for patch_id, advice in trial.try_release(session.posargs[0]):
        session.log(f"{patch_id:32} {advice}")
