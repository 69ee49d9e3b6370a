"""The process in which probes run. It reports on its real stdout, one marked line per event."""

from __future__ import annotations

import gc
import importlib
import json
import os
from typing import Any

import rope_shim
from rope_shim.core.patch import Patch
from rope_shim.core.plan import make_plan
from rope_shim.core.settings import Settings
from rope_shim.host.device import current_device
from rope_shim.probing.finding import ABSENT, Finding, run_probe

MARK = "@rope-shim "


def main(*patch_ids: str) -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to stdout

    def send(**event: Any) -> None:
        channel.write(f"\n{MARK}{json.dumps(event)}\n")
        channel.flush()

    gc.disable()  # collecting takes a quarter of vLLM's import, and this process is short-lived
    rope_shim.init()
    decisions = make_plan(Settings.read()).decisions
    patches = [decisions[patch_id].patch for patch_id in patch_ids]
    if any("vllm" in patch.requires for patch in patches):
        importlib.import_module("vllm.config")
        importlib.import_module("vllm.platforms")
    send(device=current_device())
    for patch in patches:
        finding = probe_here(patch)
        record = next(each for each in rope_shim.status()["patches"] if each["id"] == patch.id)
        send(finding=finding.as_json(), state=record["state"], reason=record["reason"])
    os._exit(0)  # a device's runtime can take long, or for ever, to shut down


def probe_here(patch: Patch) -> Finding:
    if patch.devices and current_device() not in patch.devices:
        return Finding(ABSENT, detail=f"only for {' or '.join(patch.devices)}")
    return run_probe(patch)
