"""Checks a model: refuses at once what is plainly bad, and leaves vLLM to a child process."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections.abc import Callable
from typing import Any

from rope_shim.checking.read import files
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.core.errors import ShimError
from rope_shim.harness import process

_ALONE = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}
_ALONE["TRITON_INTERPRET"] = "1"  # some models turn q and k in a kernel of their own
_TIMEOUT = 600


def refuse_early(model: str, flags: list[str], glimpsed: ServeLine) -> None:
    """Raises `BadInput`, unless flags that only vLLM can read may name another file or setting."""
    names = [flag.replace("_", "-") for flag in flags]
    elsewhere = any(each.startswith(("--config", "--hf-config")) for each in names)
    if not (elsewhere or (flags and files.is_hub_id(model))):
        Model.read(model, glimpsed)


def ask_vllm(model: str, flags: list[str], progress: Callable[[str], None]) -> dict[str, Any]:
    variables = dict(_ALONE)
    if files.is_hub_id(model) or flags:
        variables["HF_HUB_OFFLINE"] = os.environ.get("HF_HUB_OFFLINE", "0")

    async def ask(folder: str) -> Any:
        job = {"model": model, "flags": flags, "folder": folder}
        async with process.start("rope_shim.checking.child", job, variables) as child:
            while "progress" in (event := await child.receive(_TIMEOUT)):
                progress(event["progress"])
            return event

    progress("importing vLLM")
    try:
        with tempfile.TemporaryDirectory() as folder:
            answer: dict[str, Any] = asyncio.run(ask(folder))
    except (process.Hung, process.Died) as error:
        raise ShimError(f"vLLM could not be asked: {error}") from None
    if "bad_input" in answer:
        raise BadInput(answer["bad_input"])
    return answer
