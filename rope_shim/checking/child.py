"""The job that builds the model's ropes, inside a child process."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import rope_shim
from rope_shim.checking import config
from rope_shim.checking.limits import BadInput
from rope_shim.core.errors import describe
from rope_shim.probing.process import Send
from rope_shim.probing.switches import switched_off

Seen = TypeVar("Seen")


def run(request: dict[str, Any], send: Send) -> None:
    importlib.import_module("vllm.config")
    importlib.import_module("vllm.platforms")
    try:
        send(**_answer(request, Path(request["folder"])))
    except BadInput as error:
        send(bad_input=str(error))


def _applied(*prefixes: str) -> list[str]:
    patches = rope_shim.status()["patches"]
    return [p["id"] for p in patches if p["state"] == "applied" and p["id"].startswith(prefixes)]


def _answer(request: dict[str, Any], folder: Path) -> dict[str, Any]:
    from rope_shim.checking import building
    from rope_shim.checking.draft_weights import unrecognised_weights
    from rope_shim.checking.rope_matching import RopeMatching

    given, overrides = request["config"], request["overrides"]
    try:
        model_config = building.parse(given, overrides, request["max_model_len"], folder)
    except Exception as error:
        raise BadInput(f"this vLLM does not accept the model: {_cause(error)}") from None
    with building.alone_on_cpu(folder) as vllm_config:
        matching = RopeMatching(vllm_config, model_config, config.with_overrides(given, overrides))
        stock, patched, matter = _both_ways(matching.run, "rope.", "mrope.")
        drafts = None
        if (names := request["weight_names"]) is not None:
            missed = partial(unrecognised_weights, {**given, **overrides}, names)
            before, after, more = _both_ways(missed, "mtp.")
            drafts, matter = {"stock": before, "patched": after}, matter + more
    return {
        "max_model_len": model_config.max_model_len,
        "positions": matching.positions,
        "ropes": matching.report(stock, patched),
        "patches": matter,
        "mtp": drafts,
        "not_checked": matching.not_checked,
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
