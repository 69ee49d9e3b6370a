"""Runs the engine with rope-shim and without, has both scored, and reports on them as JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rope_shim.checking.logprobs.plan import STEPS, Plan
from rope_shim.core.settings import DISABLE
from rope_shim.harness import process

# The job's module, its request, its variables and the seconds that it may be silent for.
Events = Callable[[str, Any, Mapping[str, str], float], Iterator[dict[str, Any]]]
SIDES = {"stock": "on stock vLLM", "patched": "with rope-shim"}
_HERE = __name__.rpartition(".")[0]
_FIGURES = ("error", "limit", "planted", "first_wrong")


@dataclass
class Served:
    """What one engine said."""

    settings: dict[str, Any] | None = None
    answers: dict[str, Any] = field(default_factory=dict)  # by step, as are the outcomes
    outcomes: dict[str, dict[str, Any]] = field(default_factory=dict)
    acted: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    plan: dict[str, Any]
    words: Sequence[str]
    timeout: float
    progress: Callable[[str], None]
    events: Events = process.events

    def report(self) -> dict[str, Any]:
        return self.score({side: self.serve(side) for side in SIDES})

    def serve(self, side: str) -> Served:
        served, step = Served(), "start"
        self.progress(f"starting the engine {SIDES[side]}")
        request = {"plan": self.plan, "words": self.words}
        try:
            for event in self.events(
                f"{_HERE}.in_engine", request, self._variables(side), self.timeout
            ):
                served.settings = event.get("started", served.settings)
                served.acted = event.pop("acted", served.acted)
                if "progress" in event:
                    step = event["progress"]
                    self.progress(f"in the engine {SIDES[side]}: {step}")
                elif "answers" in event:
                    served.answers[step] = event["answers"]
                elif event.keys() & {"off", "crashed", "unchecked"}:
                    served.outcomes[step] = event
        except (process.Hung, process.Died) as error:
            served.outcomes[step] = {"unchecked": f"the engine stopped: {error}"}
        if served.settings:
            due = {*Plan(**self.plan).steps} - {*served.answers, *served.outcomes}
            served.outcomes.update({each: {"unchecked": "it had stopped by then"} for each in due})
        return served

    def _variables(self, side: str) -> dict[str, str]:
        variables = process.writing_in(Path(self.plan["folder"]).with_name(side))
        # In one process, the requests of a batch are all there before its first step.
        variables.update(VLLM_ENABLE_V1_MULTIPROCESSING="0")
        variables.update(GLOO_SOCKET_IFNAME=os.environ.get("GLOO_SOCKET_IFNAME", "lo"))
        return {**variables, DISABLE: "all"} if side == "stock" else variables

    def score(self, served: Mapping[str, Served]) -> dict[str, Any]:
        if sides := {side: vars(each) for side, each in served.items() if each.answers}:
            self.progress("scoring the same tokens in transformers")
            patience = 600 * max(self.plan["tokens"] / 32_768, 1) ** 2
            request = {"plan": self.plan, "sides": sides}
            for event in self.events(
                f"{_HERE}.comparison", request, self._variables("stock"), patience
            ):
                if "outcomes" in event:
                    served[event["side"]].outcomes.update(event["outcomes"])
        return {"tokens": self.plan["tokens"], **{side: _side(it) for side, it in served.items()}}


def not_run(reason: str) -> dict[str, Any]:
    sides = {side: _side(Served(outcomes={"start": {"unchecked": reason}})) for side in SIDES}
    return {"tokens": 0, **sides}


def _side(served: Served) -> dict[str, Any]:
    names = [name for name in ("start", *STEPS) if name in served.outcomes]
    steps = [_step(name, served.outcomes[name]) for name in names]
    verdicts = [each["verdict"] for each in steps]
    wrong = next((each for each in steps if each["verdict"] == "wrong"), {})
    return {
        "verdict": next(each for each in ("wrong", "unchecked", "right") if each in verdicts),
        "step": wrong.get("step"),
        "first_wrong": wrong.get("first_wrong"),
        "settings": served.settings,
        "acted": served.acted,
        "steps": steps,
    }


def _step(name: str, outcome: Mapping[str, Any]) -> dict[str, Any]:
    verdict = "right" if outcome.get("first_wrong") is None else "wrong"
    reason = None
    for key, instead in (("off", "not tried"), ("unchecked", "unchecked"), ("crashed", "wrong")):
        if key in outcome:
            verdict, reason = instead, outcome[key]
    return {
        "step": name,
        "verdict": verdict,
        "reason": reason and re.sub(r"\s+", " ", reason),
        **{key: outcome.get(key) for key in _FIGURES},
        "differences": outcome.get("differences", []),
        "errors": outcome.get("curve", []),
    }
