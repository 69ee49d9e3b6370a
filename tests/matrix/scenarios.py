"""Runs inside a row's environment, and writes what it saw as JSON. It passes no judgement.

    python scenarios.py OUTPUT SCENARIOS

The first scenario runs under the variables that the process started with, through the `.pth`
file and the import hooks. The rest change the variables in place, as Ray does to a worker,
which saves importing vLLM a hundred times.
"""

import gc
import json
import os
import sys
from pathlib import Path

import rope_shim
from rope_shim.core import manifest
from rope_shim.core.packages import find_package, locate
from rope_shim.probing.child import probe_here


def observe(scenario):
    patches = manifest.builtin()
    findings = {each: probe_here(patches[each]).as_json() for each in scenario["probes"]}
    seen = {"findings": findings}
    if scenario["whole"] and locate("vllm"):
        import controls
        import plumbing
        import sweep

        seen.update(controls=controls.digests(), cache_keys=plumbing.cache_keys())
        seen.update(sweep=sweep.observe())
    status = rope_shim.status()
    states = {each["id"]: [each["state"], each["reason"]] for each in status["patches"]}
    return {**seen, "states": states, "problems": status["problems"]}


def main(output, scenarios):
    gc.set_threshold(500_000)  # collecting often takes a quarter of vLLM's import
    if locate("vllm"):
        if find_package("vllm").version.startswith("0.8.5"):
            # It puts a dummy triton in sys.modules, which this torch's compiler cannot import.
            import torch._inductor.compile_fx  # noqa: F401
        import vllm.config
        import vllm.platforms  # noqa: F401

    first, *rest = json.loads(scenarios)
    results = {first["name"]: observe(first)}
    for scenario in rest:
        from rope_shim.bootstrap import activate

        os.environ.update(scenario["variables"])
        activate()
        results[scenario["name"]] = observe(scenario)
    if first["name"] == "all" and locate("vllm"):
        import plumbing

        results["all"]["plumbing"] = plumbing.observe()
    Path(output).write_text(json.dumps(results))
    os._exit(0)  # torch takes seconds to shut down


if __name__ == "__main__":
    main(*sys.argv[1:])
