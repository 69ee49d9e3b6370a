"""Runs inside a row's environment, and writes what it saw as JSON. It passes no judgement.

    python scenarios.py OUTPUT SCENARIOS.json

The first scenario runs under the variables that the process started with, through the `.pth`
file and the import hooks. The rest change the variables in place, as Ray does to a worker,
which saves importing vLLM a hundred times.
"""

import contextlib
import gc
import importlib.util
import json
import os
import sys
from pathlib import Path
from unittest import mock

import rope_shim
from rope_shim.bootstrap import ENGINE
from rope_shim.core import manifest
from rope_shim.core.errors import StandDown
from rope_shim.core.packages import find_package, locate
from rope_shim.core.plan import make_plan
from rope_shim.core.settings import Settings
from rope_shim.core.swaps import Target
from rope_shim.harness.switches import switched
from rope_shim.probing.child import prepare_vllm, probe_here

TOOLS = ("rope_shim.harness", "rope_shim.probing", "rope_shim.checking")


def apply_everywhere(patches):
    """Imports every module that these patches hook, as no probe does, and says what that did."""
    predictions, before = make_plan(Settings.read()).predictions, {*sys.modules}
    for module in {module: None for patch in patches for module in predictions[patch.id].modules}:
        # vllm-ascend's `patch` package rewires the whole process for a real NPU.
        if not module.startswith("vllm_ascend.patch."):
            import_if_it_can_be(module)
    return {
        "replaces": {patch.id: ENGINE.swaps.paths(patch.id) for patch in patches},
        "probe_code": [name for name in {*sys.modules} - before if name.startswith(TOOLS)],
    }


def import_if_it_can_be(module):
    # It may need a vendor's toolkit, or, if it is ROCm's, ask the GPU for its name.
    with contextlib.suppress(ImportError, *[RuntimeError] * (".amd." in module)):
        try:
            importlib.import_module(module)
        except AttributeError as error:
            if "_OpNamespace" not in str(error):  # a compiled kernel, which no row has
                raise


def acted():
    return [each["id"] for each in rope_shim.status()["patches"] if each["acted"]]


def probe_twice(patch):
    """With a copy of the patch laid over it, as when upstream has adopted the same fix."""
    spec = importlib.util.find_spec(patch.module)
    spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    modules = make_plan(Settings.read()).predictions[patch.id].modules
    rank = list(manifest.builtin()).index(patch.id)
    try:
        for name in filter(sys.modules.get, modules):
            target = Target(sys.modules[name], ENGINE.swaps, f"{patch.id} again", rank)
            with contextlib.suppress(StandDown):
                getattr(copy, patch.function_for(name))(target)
        return probe_here(patch).as_json()
    finally:
        ENGINE.swaps.undo(f"{patch.id} again")


def idling(patch_id):
    if not patch_id:
        return contextlib.nullcontext()
    module = manifest.builtin()[patch_id].load()
    by_hook = [each for each in vars(module) if each.startswith("apply_")]
    names = ["apply"] if hasattr(module, "apply") else by_hook
    return mock.patch.multiple(module, **dict.fromkeys(names, mock.DEFAULT))


def observe(scenario):
    patches, seen = manifest.builtin(), {}
    if "load" in scenario:
        seen.update(apply_everywhere([patches[each] for each in scenario["load"]]))
    ENGINE.acts.start_model()
    seen["findings"] = {each: probe_here(patches[each]).as_json() for each in scenario["probes"]}
    seen["acted"] = acted()
    seen["twice"] = {each: probe_twice(patches[each]) for each in scenario.get("twice", ())}
    if scenario.get("whole") and locate("vllm"):
        import controls
        import plumbing
        import sweep

        ENGINE.acts.start_model()
        seen["controls"] = controls.rope_digests()
        fixes = [each for each in acted() if patches[each].kind == "fix" and patches[each].default]
        # It must speak for a compiled node too, whose keys it leaves as they are.
        fixes = [each for each in fixes if each != "mrope.triton-gptj"]
        seen["controls"].update(controls.draft_digests())
        seen.update(
            acted_on_controls=fixes, cache_keys=plumbing.cache_keys(), sweep=sweep.observe()
        )
    status = rope_shim.status()
    states = {each["id"]: [each["state"], each["reason"]] for each in status["patches"]}
    return {**seen, "states": states, "problems": status["problems"]}


def main(output, scenarios):
    gc.set_threshold(500_000)  # collecting often takes a quarter of vLLM's import
    if locate("vllm"):
        if find_package("vllm").version.startswith("0.8.5"):
            # It puts a dummy triton in sys.modules, which this torch's compiler cannot import.
            import torch._inductor.compile_fx  # noqa: F401
        prepare_vllm()

    first, *rest = json.loads(Path(scenarios).read_text())
    results = {first["name"]: observe(first)}
    for scenario in rest:
        with idling(scenario.get("idle")), switched(**scenario["variables"]):
            results[scenario["name"]] = observe(scenario)
    if first["name"] == "all" and first.get("whole") and locate("vllm"):
        import plumbing

        results["all"]["plumbing"] = plumbing.observe()
    Path(output).write_text(json.dumps(results))
    os._exit(0)  # torch takes seconds to shut down


if __name__ == "__main__":
    main(*sys.argv[1:])
