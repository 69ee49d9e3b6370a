"""The job that builds and compares the miniatures, inside a child process."""

from __future__ import annotations

import importlib
from typing import Any

from rope_shim.checking.read.limits import BadInput
from rope_shim.harness.process import Send


def run(request: dict[str, Any], send: Send) -> None:
    importlib.import_module("vllm.config")  # before torch, as in a server
    importlib.import_module("vllm.platforms")
    from rope_shim.checking.report import report_on

    try:
        send(**report_on(request, lambda step: send(progress=step)))
    except BadInput as error:
        send(bad_input=str(error))
