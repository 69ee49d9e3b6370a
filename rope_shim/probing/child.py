"""The job that runs probes, inside a child process."""

from __future__ import annotations

import importlib
from contextlib import nullcontext

import rope_shim
from rope_shim.bootstrap import ENGINE
from rope_shim.core.patch import Patch
from rope_shim.core.plan import make_plan
from rope_shim.core.settings import Settings
from rope_shim.harness import vendors
from rope_shim.harness.process import Send
from rope_shim.harness.switches import switched
from rope_shim.host.device import current_device
from rope_shim.probing.finding import ABSENT, Finding, run_probe


def run(request: dict[str, dict[str, str]], send: Send) -> None:
    """Each patch's id comes with the variables, if any, that are to be set for its probe alone."""
    predictions = make_plan(Settings.read()).predictions
    patches = [predictions[patch_id].patch for patch_id in request]
    if any("vllm" in patch.requires for patch in patches):
        prepare_vllm()
    send(device=current_device())
    for patch in patches:
        with switched(**request[patch.id]) if request[patch.id] else nullcontext():
            finding = probe_here(patch)
            record = next(each for each in rope_shim.status()["patches"] if each["id"] == patch.id)
        send(finding=finding.as_json(), state=record["state"], reason=record["reason"])


def prepare_vllm() -> None:
    """Before any probe, so that none depends on which ran before it."""
    importlib.import_module("vllm.config")
    importlib.import_module("vllm.platforms")
    vendors.register_ropes()
    ENGINE.audit()  # as a worker does, once its plugins are in


def probe_here(patch: Patch) -> Finding:
    if patch.devices and current_device() not in patch.devices:
        return Finding(ABSENT, detail=f"only for {' or '.join(patch.devices)}")
    return run_probe(patch)
