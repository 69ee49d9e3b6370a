"""Runs rows. Results are kept for each patch and row, so only what is out of date runs again."""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rope_shim.core import manifest
from tests import environments
from tests.environments import HOME
from tests.matrix import digests, judge

RESULTS = HOME / "results"


def stored(row):
    """What has been seen on the row, and the digests under which its parts were green."""
    try:
        result = json.loads((RESULTS / f"{row.name}.json").read_text())
        return {"seen": result["seen"], "green": result["green"]}
    except (OSError, ValueError, KeyError):
        return {"seen": {}, "green": {}}


def stale_parts(row):
    """The patches, and perhaps the host's checks, that are not green on the code as it is now."""
    green = stored(row)["green"]
    current = digests.of_row(row, manifest.builtin())
    return [part for part, digest in current.items() if green.get(part) != digest]


def run_row(row, parts=None):
    """Returns the faults of these parts, or of all, and keeps the result."""
    patches, result = manifest.builtin(), stored(row)
    current = digests.of_row(row, patches)
    parts = list(current) if parts is None else parts
    seen, faults = attempt(row, judge.plan_processes(row, patches, parts))
    _merge(result["seen"], seen)
    result["green"].update({part: None if faults else current[part] for part in parts})
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{row.name}.json").write_text(json.dumps({**result, "faults": faults}, indent=1))
    return faults


def attempt(row, processes):
    """What was seen, and the faults in it. An environment that cannot be built is one."""
    seen = {}
    try:
        environment = row.build()
        # Two checkouts may share the environments, and each installs its own shim.
        with environments.lock(environment.path.name), ThreadPoolExecutor() as pool:
            environment.install_shim(environments.shim_wheel())
            for each in pool.map(lambda each: _observe(row, environment, each), processes):
                seen.update(each)
    except (subprocess.SubprocessError, ChildProcessError) as error:
        return {}, [str(error)]
    return seen, judge.faults(row, manifest.builtin(), seen)


def _merge(old, new):
    for name, observation in new.items():
        before = old.setdefault(name, {})
        for key, value in observation.items():
            by_patch = key in ("findings", "replaces")
            before[key] = {**before.get(key, {}), **value} if by_patch else value


def _observe(row, environment, scenarios):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "seen.json")
        script = Path(__file__).with_name("scenarios.py")
        variables = {"OMP_NUM_THREADS": "1", **row.variables, **scenarios[0]["variables"]}
        (given := Path(folder, "scenarios.json")).write_text(json.dumps(scenarios))
        process = environment.run(script, output, given, **variables)
        if not output.exists():
            raise ChildProcessError(
                f"the '{scenarios[0]['name']}' run died: {process.stderr[-3000:]}"
            )
        return json.loads(output.read_text())
