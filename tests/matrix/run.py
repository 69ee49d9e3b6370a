"""Runs rows, and keeps their results so that an interrupted matrix can resume."""

import hashlib
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from rope_shim.core import manifest
from tests import environments
from tests.environments import HOME, ROOT
from tests.matrix import judge

RESULTS = HOME / "results"


@lru_cache(maxsize=1)
def source_digest():
    """Covers everything that a result depends on."""
    files = [ROOT / "patches.toml", ROOT / "tests" / "environments.py"]
    for folder in ("rope_shim", "tests/matrix", "tests/standins"):
        files += sorted((ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def green_result(row):
    """The row's stored result, if it passed on the code as it is now."""
    try:
        result = json.loads((RESULTS / f"{row.name}.json").read_text())
    except (OSError, ValueError):
        return None
    return result if result["source"] == source_digest() and not result["faults"] else None


def run_row(row):
    """Returns the row's faults. An environment that cannot be built is one."""
    patches = manifest.builtin()
    result = {"source": source_digest(), "seen": {}}
    try:
        environment = row.build()
        # Two checkouts may share the environments, and each installs its own shim.
        with environments.lock(environment.path.name), ThreadPoolExecutor() as pool:
            environment.install_shim(environments.shim_wheel())
            processes = judge.plan_processes(row, patches)
            for seen in pool.map(lambda each: _observe(row, environment, each), processes):
                result["seen"].update(seen)
        result["faults"] = judge.faults(row, patches, result["seen"])
    except (subprocess.SubprocessError, ChildProcessError) as error:
        result["faults"] = [str(error)]
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{row.name}.json").write_text(json.dumps(result, indent=1))
    return result["faults"]


def _observe(row, environment, scenarios):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "seen.json")
        script = Path(__file__).with_name("scenarios.py")
        variables = {"OMP_NUM_THREADS": "1", **row.variables, **scenarios[0]["variables"]}
        process = environment.run(script, output, json.dumps(scenarios), **variables)
        if not output.exists():
            raise ChildProcessError(
                f"the '{scenarios[0]['name']}' run died: {process.stderr[-3000:]}"
            )
        return json.loads(output.read_text())
