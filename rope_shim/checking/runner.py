"""Checks a model: refuses at once what is plainly bad, and leaves vLLM to a child process."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rope_shim.checking.logprobs import merging
from rope_shim.checking.logprobs import runner as logprobs
from rope_shim.checking.logprobs.plan import Wishes
from rope_shim.checking.read import hub, serve_line
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.model import Model
from rope_shim.core.errors import ShimError
from rope_shim.harness import process

_ALONE = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}
_ALONE["TRITON_INTERPRET"] = "1"  # some models turn q and k in a kernel of their own
_TIMEOUT = 600


def refuse_early(words: Sequence[str]) -> None:
    """Raises `BadInput`, unless what only vLLM can read may name another file or setting."""
    line = serve_line.glimpse(words)
    flags = [word.replace("_", "-") for word in words]
    elsewhere = any(each.startswith(("--config", "--hf-config")) for each in flags)
    steered = line.source.is_remote and (len(words) > 1 or hub.MODELSCOPE in os.environ)
    if line.model and not (elsewhere or steered or hub.REDIRECT in os.environ):
        Model.read(line)


def ask_vllm(
    words: Sequence[str], progress: Callable[[str], None], engine: Wishes | None = None
) -> dict[str, Any]:
    progress("importing vLLM")
    try:
        with tempfile.TemporaryDirectory() as folder:
            job = {"words": words, "folder": folder, "engine_tokens": engine and engine.tokens}
            report = _without_engine(job, progress)
            plan = report.pop("engine")
            if engine is None:
                return {**report, "engine": None}
            if isinstance(plan, str):
                found = logprobs.not_run(plan)
            else:
                found = logprobs.Run(plan, words, engine.timeout, progress).report()
                report["not_checked"] += plan["left_out"]
    except (process.Hung, process.Died) as error:
        raise ChildProcessError(str(error)) from None
    return dict(merging.anonymous(merging.merged(report, found), report["model"]))


def _without_engine(job: dict[str, Any], progress: Callable[[str], None]) -> dict[str, Any]:
    variables = {**_ALONE, "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")}
    variables.update(process.writing_in(Path(job["folder"])))
    for event in process.events("rope_shim.checking.child", job, variables, _TIMEOUT):
        if "progress" in event:
            progress(event["progress"])
    if "bad_input" in event:
        raise BadInput(event["bad_input"])
    if "bad_install" in event:
        raise ShimError(event["bad_install"])
    return event
