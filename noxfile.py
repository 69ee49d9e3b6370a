"""The sessions behind the Makefile. tests/environments.py builds their environments, with uv."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from rope_shim.core import manifest
from rope_shim.core.errors import did_you_mean
from tests import environments, upstream
from tests.census import engine as census_engine
from tests.census import judge as census_judge
from tests.census import page as census_page
from tests.census import run as census_run
from tests.differential import run as differential_run
from tests.matrix import backtest, judge, new_release, pages, record, rows, run, wrapped_code
from tests.matrix.digests import HOST

nox.options.default_venv_backend = "none"
# `make test`, the longest first, since two run at once.
nox.options.sessions = ["commands", "suites", "probes", "engine_slice", "census_slice", "draws"]
nox.options.sessions += ["installs", "unit", "lint"]

ROWS = rows.all_rows()
COUNTED = ["ascend-0.23.0-310P-standin", "ascend-0.23.0-A2-standin", "gaudi-plugin-0.16.0-standin"]
# These import torch or vLLM, so they run inside a release's environment.
BESIDE_VLLM = {"devices", *(folder for row in ROWS for folder in row.tests)}


def pytest(session, *args):
    session.run(sys.executable, "-m", "pytest", "-q", *args, *session.posargs)


def run_in(session, environment, *args, **variables):
    with session.chdir(environment.path):
        env = environments.clean_environ(**variables)
        session.run(environment.python, *args, env=env, include_outer_env=False, external=True)


def pytest_in(session, environment, tests, **variables):
    paths = [environments.ROOT / "tests" / each for each in tests]
    run_in(session, environment, "-m", "pytest", "-q", *paths, *session.posargs, **variables)


def is_green(session, faults):
    for fault in faults[:10]:
        session.warn(fault)
    if faults[10:]:
        session.warn(f"and {len(faults) - 10} more")
    return not faults


def pytest_here(session, marked):
    pytest(session, "-m", marked, *(f"--ignore=tests/{each}" for each in sorted(BESIDE_VLLM)))


@nox.session
def lint(session):
    session.run(sys.executable, "-m", "ruff", "check", ".")
    session.run(sys.executable, "-m", "ruff", "format", "--check", ".")
    session.run(sys.executable, "-m", "mypy")


@nox.session
def unit(session):
    pytest_here(session, "not (engine or installs or commands)")


@nox.session
def installs(session):
    pytest_here(session, "installs")


@nox.session
def commands(session):
    """`rope-shim` itself, beside real releases."""
    pytest_here(session, "commands")


def attempt(session, row, processes):
    if not is_green(session, run.attempt(row, processes)[1]):
        session.error(f"{row.name} is red")


@nox.session
def recent(session):
    """Every probe on a recent release, with all the patches on."""
    row = rows.find_row(rows.SLICE[0])
    attempt(session, row, [judge.plan_together(row, manifest.builtin(), whole=False)])


@nox.session
@nox.parametrize("name", rows.SLICE, ids=rows.SLICE)
def probes(session, name):
    """This row's share of the patches. On the first two, the checks of the host as well."""
    row, parts = rows.find_row(name), rows.share_of(name) + [HOST] * (name in rows.SLICE[:2])
    attempt(session, row, judge.plan_briefly(row, manifest.builtin(), parts))


def run_suite(session, name):
    row = rows.find_row(name)
    environment = row.build().install_shim(environments.shim_wheel())
    pytest_in(session, environment, row.tests, **row.variables)


@nox.session
@nox.parametrize("name", rows.SUITES, ids=rows.SUITES)
def suites(session, name):
    """The patches' own tests."""
    run_suite(session, name)


@nox.session
@nox.parametrize("name", rows.FURTHER_SUITES, ids=rows.FURTHER_SUITES)
def further_suites(session, name):
    run_suite(session, name)


@nox.session
def engine_slice(session):
    """A model and a draft in the whole engine, and the fused paths on its compiled kernel."""
    pytest(session, *(manifest.builtin()[each].test for each in ("mrope.yarn-ramp", "mtp.rot")))
    environment = environments.engine().install_shim(environments.shim_wheel())
    pytest_in(session, environment, ["devices", "patches/test_mrope_fused.py"])


@nox.session
def engine(session):
    pytest(session, "tests/engine")


@nox.session
def evidence(session):
    """Each test that the manifest names as evidence must pass, and then fail without its patch."""
    for each in filter(lambda each: each.test, manifest.builtin().values()):
        command = (sys.executable, "-m", "pytest", "-q", "--tb=no", each.test)
        session.run(*command)
        without = {environments.WITHOUT: each.id}
        said = session.run(*command, env=without, success_codes=[1], silent=True)
        if " failed" not in (summary := said.splitlines()[-1]) or "error" in summary:
            session.error(f"without {each.id}, its test broke before it could judge: {summary}")


def prove(session, work):
    """Runs (row, parts) pairs, and records what turns out green."""
    failed = []
    for number, (row, parts) in enumerate(work, 1):
        session.log(f"[{number}/{len(work)}] {row.name}")
        if not is_green(session, run.run_row(row, parts)):
            failed.append(row.name)
    record.update(manifest.builtin(), ROWS)
    wrapped_code.update(manifest.builtin(), [row for row, _ in work], ROWS)
    if failed:
        session.error(f"red: {', '.join(failed)}")


@nox.session
def matrix(session):
    """Whatever is not green on the code as it is now, or else the rows named after `--`."""
    if session.posargs:
        prove(session, [(rows.find_row(name), None) for name in session.posargs])
    else:
        prove(session, [(row, parts) for row in ROWS if (parts := run.stale_parts(row))])
        session.log(f"all {len(ROWS)} rows are green")
    docs(session)


@nox.session
def patch(session):
    """Proves one patch on both sides of each edge of its range."""
    patches = manifest.builtin()
    if len(session.posargs) != 1:
        session.error("name one patch: make patch ID=mrope.yarn-ramp")
    (patch_id,) = session.posargs
    if patch_id not in patches:
        session.error(f"no patch is called {patch_id!r}{did_you_mean(patch_id, patches)}")
    docs(session)  # the shim waits only for the modules that this lists
    edges = rows.edge_rows(patches[patch_id])
    if not edges:
        session.error(f"no row of the matrix has what {patch_id} needs, so nothing was proved")
    prove(session, [(row, [patch_id]) for row in edges])
    session.log(f"{patch_id} is proved at its edges; `make docs` puts that in the pages")


def census_faults(name, architectures=None):
    seen = census_run.observe(name, architectures)
    if name in census_run.RELEASES + census_run.MIXED and not architectures:
        census_page.record_all(name, census_judge.summary(seen))
    entries = census_judge.accepted(rows.find_row(name))
    faults = census_judge.faults([each for each in entries if each["cause"] != "positions"], seen)
    if not architectures:
        seen = census_run.observe_positions(name)
        if name in census_run.RELEASES:
            census_page.record("positions", name, census_judge.summary(seen))
        faults += census_judge.faults(
            [each for each in entries if each["cause"] == "positions"], seen
        )
    return [f"{name}: {fault}" for fault in faults]


def fail_on(session, faults):
    for fault in faults:
        session.warn(fault)
    if faults:
        session.error(f"{len(faults)} unexplained")


@nox.session
def census(session):
    """Every architecture, on the census's releases and mixed rows, or on those named after `--`."""
    faults = []
    for name in session.posargs or census_run.RELEASES + census_run.MIXED:
        session.log(name)
        faults += census_faults(name)
    docs(session)
    fail_on(session, faults)


@nox.session
def engine_census(session):
    """Log-probs in each engine that runs here, or in those whose names are given after `--`."""
    faults = []
    for build in census_engine.ENGINES:
        if build.name in session.posargs or not session.posargs:
            session.log(build.name)
            seen = census_engine.observe(build)
            census_page.record("engine", build.name, census_judge.summary(seen))
            faults += [f"{build.name}: {each}" for each in census_judge.faults([], seen)]
    docs(session)
    fail_on(session, faults)


@nox.session
def census_slice(session):
    for name in ("0.11.0", "0.35.0"):
        fail_on(session, census_faults(name, census_run.DOZEN))


def compare_draws(session, releases, count):
    faults = []
    for release in releases:
        found, tally = differential_run.compare(release, count)
        session.log(f"{release}: {dict(tally)}")
        faults += found
    fail_on(session, faults)


@nox.session
def draws(session):
    """A few of the differential test's, beside each transformers."""
    compare_draws(session, ("0.11.0", "0.35.0"), differential_run.QUICK)


@nox.session
def differential(session):
    """Seeded configs, read by stock vLLM, the shim and transformers, on the census's releases."""
    compare_draws(session, session.posargs or census_run.RELEASES, differential_run.LONG)


@nox.session(name="upstream")
def upstreams_tests(session):
    """Whichever of vLLM's own tests pass here without the shim must pass with it."""
    for release in session.posargs or upstream.RELEASES:
        broken, passing = upstream.compare(release)
        session.log(f"{release}: {passing} pass on stock")
        fail_on(session, broken if passing else ["none of them ran"])


@nox.session
def docs(session):
    for path, text in pages.generated().items():
        path.write_text(text)


@nox.session
def release(session):
    """Tries a new vLLM release, and writes its ranges, landmark and row. The Makefile proves it."""
    if len(session.posargs) != 1:
        session.error("name one release: make release RELEASE=0.37.0")
    for patch_id, done in new_release.take_in(session.posargs[0]):
        session.log(f"{patch_id:32} {done}")


@nox.session
def hidden(session):
    """Each minor release with its version hidden, or those named after `--`."""
    faults = []
    for row in map(rows.Row, session.posargs) if session.posargs else backtest.minors():
        session.log(f"{row.name}: {(unlike := backtest.unlike_when_hidden(row)) or 'the same'}")
        faults += [f"{row.name}: {each}" for each in unlike]
    fail_on(session, faults)


@nox.session(name="backtest")
def carry_forward(session):
    """What the code alone would have carried to each release. `-- probes` skips the slow judges."""
    steps = list(backtest.steps())
    kept, needed = (
        sum(len(s.needed & getattr(s, of)) for s in steps) for of in ("carried", "needed")
    )
    session.log(f"{kept} of {needed} needed patches are kept: {kept / needed:.1%}")
    faults = ["too few are kept"] * (kept < backtest.TARGET * needed)
    for step in (each for each in steps if each.needless):
        session.log(f"{(name := step.row.name)} is also given {', '.join(step.needless)}")
        faults += [f"{name}: {each} is worse" for each in backtest.probes_made_worse(step)]
        if "probes" not in session.posargs:
            with backtest.carrying(step):
                faults += census_faults(name, census_run.DOZEN)
                faults += differential_run.compare(name, differential_run.QUICK)[0]
    fail_on(session, faults)


@nox.session
def bench_startup(session):
    session.run(sys.executable, "-m", "benchmarks.startup")


@nox.session
def bench_mrope(session):
    environment = environments.engine().install_shim(environments.shim_wheel())
    for script in ("mrope_engine.py", "mrope_layers.py"):
        path = environments.ROOT / "benchmarks" / script
        run_in(session, environment, path, ROPE_SHIM_LOG="warning", VLLM_LOGGING_LEVEL="ERROR")


@nox.session
def bench_drafting(session):
    environment = environments.engine().install_shim(environments.shim_wheel())
    folders = (environments.ROOT / "tests" / each for each in ("engine/scripts", "patches"))
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "VLLM_LOGGING_LEVEL": "ERROR"}
    variables.update(ROPE_SHIM_LOG="warning", PYTHONPATH=":".join(map(str, folders)))
    run_in(session, environment, environments.ROOT / "benchmarks" / "drafting.py", **variables)


@nox.session
@nox.parametrize(
    ("script", "release"),
    [("positions", "0.18.0"), ("audit", "0.28.0"), ("tables", "0.28.0")],
    ids=["positions", "audit", "tables"],
)
def bench(session, script, release):
    environment = environments.official(release).install_shim(environments.shim_wheel())
    path = environments.ROOT / "benchmarks" / f"{script}.py"
    quiet = {"ROPE_SHIM_LOG": "warning", "VLLM_LOGGING_LEVEL": "ERROR"}
    run_in(session, environment, path, OMP_NUM_THREADS=1, **quiet)


@nox.session
@nox.parametrize("name", COUNTED, ids=COUNTED)
def bench_device_ops(session, name):
    row = rows.find_row(name)
    environment = row.build().install_shim(environments.shim_wheel())
    path = environments.ROOT / "benchmarks" / "device_ops.py"
    run_in(session, environment, path, ROPE_SHIM_LOG="warning", **row.variables)


@nox.session
def bench_stacks(session):
    session.run(sys.executable, "-m", "benchmarks.stacks")


@nox.session
def bench_worth(session):
    environment = environments.older_engine().install_shim(environments.shim_wheel())
    variables = {
        "LD_PRELOAD": environments.older_engines_libraries(environment),
        "PYTHONPATH": environments.ROOT / "tests" / "engine" / "scripts",
        "VLLM_ENABLE_V1_MULTIPROCESSING": 0,
        "VLLM_LOGGING_LEVEL": "ERROR",
        "HF_HUB_OFFLINE": 0,  # it downloads the model
    }
    run_in(session, environment, environments.ROOT / "benchmarks" / "worth.py", **variables)
