"""The process that imports vLLM. It reads a request from a folder and leaves its answer there."""

from __future__ import annotations

import gc
import importlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import rope_shim
from rope_shim.bootstrap import activate
from rope_shim.checking import config
from rope_shim.checking.source import BadInput
from rope_shim.core.errors import describe
from rope_shim.core.settings import DISABLE

REQUEST, ANSWER = "request.json", "answer.json"

Seen = TypeVar("Seen")


def main(folder_name: str) -> None:
    folder = Path(folder_name)
    gc.set_threshold(500_000)  # collecting often takes a quarter of vLLM's import
    rope_shim.init()
    importlib.import_module("vllm.config")
    importlib.import_module("vllm.platforms")
    try:
        answer = _answer(json.loads((folder / REQUEST).read_text()), folder)
    except BadInput as error:
        answer = {"bad_input": str(error)}
    (folder / ANSWER).write_text(json.dumps(answer))
    os._exit(0)  # a device's runtime can take long, or for ever, to shut down


@contextmanager
def switched_off(patch_ids: str) -> Iterator[None]:
    """Takes patches out of this process for a while, which saves importing vLLM again."""
    before = os.environ.get(DISABLE, "")
    os.environ[DISABLE] = f"{before},{patch_ids}"
    activate()
    try:
        yield
    finally:
        os.environ[DISABLE] = before
        activate()


def _applied(*prefixes: str) -> list[str]:
    patches = rope_shim.status()["patches"]
    return [p["id"] for p in patches if p["state"] == "applied" and p["id"].startswith(prefixes)]


def _answer(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    from rope_shim.checking import building
    from rope_shim.checking.survey import Survey
    from rope_shim.patches.mtp.recognition import unrecognised_weights

    given, overrides = request["config"], request["overrides"]
    try:
        model_config = building.parse(given, overrides, request["max_model_len"], folder)
    except Exception as error:
        raise BadInput(f"this vLLM does not accept the model: {_cause(error)}") from None
    with building.alone_on_cpu(folder) as vllm_config:
        survey = Survey(vllm_config, model_config, config.with_overrides(given, overrides))
        stock, patched, matter = _both_ways(survey.run, "rope.", "mrope.")
        drafts = None
        if (names := request["weight_names"]) is not None:
            missed = partial(unrecognised_weights, {**given, **overrides}, names)
            before, after, more = _both_ways(missed, "mtp.")
            drafts, matter = {"stock": before, "patched": after}, matter + more
    return {
        "max_model_len": model_config.max_model_len,
        "positions": survey.positions,
        "ropes": survey.report(stock, patched),
        "patches": matter,
        "mtp": drafts,
        "not_checked": survey.not_checked,
    }


def _both_ways(observe: Callable[[], Seen], *prefixes: str) -> tuple[Seen, Seen, list[str]]:
    """What is seen stock and patched, and the patches without which the latter would change."""
    patched = observe()
    with switched_off("all"):
        stock = observe()
    matter = []
    for patch_id in _applied(*prefixes) if stock != patched else ():
        with switched_off(patch_id):
            if observe() != patched:
                matter.append(patch_id)
    return stock, patched, matter


def _cause(error: Exception) -> str:
    details = getattr(error, "errors", None)  # pydantic's first line only counts them
    if callable(details):
        error = details()[0].get("ctx", {}).get("error", error)
    return describe(error)[:300]
