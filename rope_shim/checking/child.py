"""The job that builds and compares the miniatures, inside a child process."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from rope_shim.checking.read.limits import BadInput
from rope_shim.core.errors import describe
from rope_shim.harness.process import Send


def run(request: dict[str, Any], send: Send) -> None:
    try:
        importlib.import_module("vllm.config")  # before torch, as in a server
        importlib.import_module("vllm.platforms")
    except Exception as error:
        return send(done=True, bad_install=f"vLLM cannot be imported: {describe(error)}")
    from rope_shim.checking.report import report_on

    try:
        words, folder = request["words"], Path(request["folder"])
        report = report_on(
            words, folder, lambda step: send(progress=step), request["engine_tokens"]
        )
        send(done=True, **report)
    except BadInput as error:
        send(done=True, bad_input=str(error))
