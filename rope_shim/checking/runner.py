"""Checks a model: refuses at once what is plainly bad, and leaves vLLM to a child process."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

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


def ask_vllm(words: Sequence[str], progress: Callable[[str], None]) -> dict[str, Any]:
    variables = {**_ALONE, "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")}

    async def ask(folder: str) -> Any:
        job = {"words": words, "folder": folder}
        async with process.start("rope_shim.checking.child", job, variables) as child:
            while "progress" in (event := await child.receive(_TIMEOUT)):
                progress(event["progress"])
            return event

    progress("importing vLLM")
    try:
        with tempfile.TemporaryDirectory() as folder:
            answer: dict[str, Any] = asyncio.run(ask(folder))
    except (process.Hung, process.Died) as error:
        raise ChildProcessError(str(error)) from None
    if "bad_input" in answer:
        raise BadInput(answer["bad_input"])
    if "bad_install" in answer:
        raise ShimError(answer["bad_install"])
    return answer
