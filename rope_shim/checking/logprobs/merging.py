"""Counts what the engine showed in the report of `check`."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Mapping
from typing import Any

from rope_shim.checking.logprobs.runner import SIDES
from rope_shim.checking.result import CRASH, ENGINE

_WORST_FIRST = ("wrong", "unchecked", "right")
_PATH = re.compile(r"(?<![\w:/.])(?:~|\.{1,2})?/(?:[^\s'\"/]+/)*([^\s'\"/]+)/?")
_ADDRESS = re.compile(r"\b\w+://[^\s'\"]+|\b\d{1,3}(\.\d{1,3}){3}:\d+")


def merged(report: Mapping[str, Any], engine: Mapping[str, Any]) -> dict[str, Any]:
    """`report` is what was found without the engine."""
    engine = {**engine, **{s: {**engine[s], "without_engine": report[s]} for s in SIDES}}
    faults = {side: [*report["faults"][side], *_faults(engine[side])] for side in SIDES}
    reasons = _reasons(engine["patched"], "unchecked")
    on_stock = [each for each in _reasons(engine["stock"], "unchecked") if each not in reasons]
    reasons += [f"on stock vLLM, {each}" for each in on_stock]
    patches = report["patches"]
    if (engine["stock"]["verdict"], engine["patched"]["verdict"]) == ("wrong", "right"):
        patches = patches or engine["patched"]["acted"]
    return {
        **report,
        **{s: min(report[s], engine[s]["verdict"], key=_WORST_FIRST.index) for s in SIDES},
        "faults": faults,
        "patches": patches,
        "unchecked_because": [*report["unchecked_because"], *reasons],
        "not_checked": [
            *reasons,
            *_reasons(engine["patched"], "not tried"),
            *report["not_checked"],
        ],
        "engine": engine,
    }


def _faults(side: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The first step that fails. A later one does all that it does, and more."""
    step = next((each for each in side["steps"] if each["verdict"] == "wrong"), None)
    if step is None:
        return []
    if step["reason"]:
        detail = f"in the engine, at '{step['step']}': {step['reason']}"
        return [{"cause": CRASH, "detail": detail, "layers": []}]
    detail = (
        f"at '{step['step']}', from position {step['first_wrong']:,}, log-probs are off by "
        f"{step['error']:.2g} where the limit is {step['limit']:.2g}"
    )
    if side["without_engine"] == "right":
        detail += ". The model is right without the engine, so look at a kernel or the runner"
    return [{"cause": ENGINE, "detail": detail, "layers": []}]


def _reasons(side: Mapping[str, Any], verdict: str) -> list[str]:
    steps: dict[str, list[str]] = {}
    for each in (each for each in side["steps"] if each["verdict"] == verdict):
        steps.setdefault(each["reason"], []).append(each["step"])
    return [f"the engine ({', '.join(names)}): {reason}" for reason, names in steps.items()]


def anonymous(found: Any, model: str) -> Any:
    """With no path, address or host name in any of its text, so that it can be sent to others."""
    if isinstance(found, Mapping):
        return {key: anonymous(each, model) for key, each in found.items()}
    if isinstance(found, (list, tuple)):
        return [anonymous(each, model) for each in found]
    if not isinstance(found, str):
        return found
    is_a_path = "/" in model and (os.path.isabs(model) or os.path.exists(model))  # and no hub id
    text = found.replace(model, os.path.basename(os.path.abspath(model))) if is_a_path else found
    text = _PATH.sub(r"\1", _ADDRESS.sub("(an address)", text))
    host = re.escape(socket.gethostname().partition(".")[0])
    is_sentence = " " in text  # and no verdict or id, which a host may well be called after
    return (
        re.sub(rf"(?<![\w.-]){host}(\.[\w-]+)*(?![\w-])", "(this host)", text)
        if is_sentence
        else text
    )
