"""Checks a model: reads what can be read here, and leaves vLLM to a child process."""

from __future__ import annotations

import asyncio
import tempfile
from typing import Any

from rope_shim.checking import config, limits, source
from rope_shim.checking.limits import BadInput
from rope_shim.core.errors import ShimError
from rope_shim.probing import process

_ALONE = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
_TIMEOUT = 600


def prepare(model: str, overrides: dict[str, Any], max_model_len: int | None) -> dict[str, Any]:
    """Raises `BadInput` for whatever can be seen to be wrong without waiting for vLLM."""
    given = source.read_json(source.find_config(model))
    limits.check_document(given, "the config")
    limits.check_document(overrides, "--hf-overrides")
    limits.check_length(max_model_len or 0, "--max-model-len")
    text = config.with_overrides(given, overrides)
    length = config.read_length(text)
    for settings in config.read_ropes(text).values():
        limits.check_table(settings, length)
    names, not_checked = None, []
    has_mtp = config.declares_mtp(text)
    if has_mtp:
        try:
            names = source.weight_names(model)
        except BadInput as error:
            not_checked.append(f"the MTP weights: {error}")
    return {
        "config": given,
        "overrides": overrides,
        "max_model_len": max_model_len,
        "weight_names": names,
        "has_mtp": has_mtp,
        "not_checked": not_checked,
    }


def ask_vllm(request: dict[str, Any]) -> dict[str, Any]:
    async def ask(folder: str) -> Any:
        job = {**request, "folder": folder}
        async with process.start("rope_shim.checking.child", job, _ALONE) as child:
            return await child.receive(_TIMEOUT)

    try:
        with tempfile.TemporaryDirectory() as folder:
            answer: dict[str, Any] = asyncio.run(ask(folder))
    except (process.Hung, process.Died) as error:
        raise ShimError(f"vLLM could not be asked: {error}") from None
    if "bad_input" in answer:
        raise BadInput(answer["bad_input"])
    return answer
