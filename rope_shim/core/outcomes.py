"""What has really happened to each patch in this process. `planner.py` only predicts it."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rope_shim.core.patch import Patch
    from rope_shim.core.plan import Plan
    from rope_shim.core.planner import Prediction


class State(str, Enum):
    OFF = "off"
    STOOD_DOWN = "stood-down"
    PENDING = "pending"
    APPLIED = "applied"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    patch: Patch
    state: State
    reason: str
    waiting: tuple[str, ...] = ()  # the modules that it has yet to patch
    patched: tuple[str, ...] = ()

    @classmethod
    def before_any_import(cls, prediction: Prediction) -> Outcome:
        patch, modules = prediction.patch, prediction.modules
        if prediction.active:
            reason = f"waiting for {' or '.join(modules)} to be imported"
            return cls(patch, State.PENDING, reason, modules)
        state = State.FAILED if prediction.moved else State(prediction.forecast.value)
        return cls(patch, state, prediction.reason)

    @property
    def active(self) -> bool:
        return self.state in (State.PENDING, State.APPLIED)

    @property
    def failure(self) -> str:
        failed = self.state is State.FAILED
        return f"{self.patch.id} failed and is not applied: {self.reason}" if failed else ""


class Ledger:
    """The plan in force, and each patch's outcome under it, safe to share between threads.

    This is the engine's only lock. Nothing imports, logs or runs a patch's code while holding it,
    so it cannot deadlock with Python's import locks.
    """

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self._outcomes: dict[str, Outcome] = {}
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def outcomes(self) -> list[Outcome]:
        """In the manifest's order."""
        return list(self._outcomes.values())

    def adopt(self, plan: Plan) -> list[Outcome]:
        """Returns the outcomes that the new plan does away with, whose swaps must be undone."""
        with self._lock:
            before = self.plan.predictions if self.plan else {}
            old = dict(self._outcomes)
            kept = {
                patch_id: old.pop(patch_id)
                for patch_id, prediction in plan.predictions.items()
                if patch_id in before and before[patch_id].is_same_work(prediction)
            }
            self._outcomes = {
                patch_id: kept.get(patch_id) or Outcome.before_any_import(prediction)
                for patch_id, prediction in plan.predictions.items()
            }
            self.plan = plan
            return list(old.values())

    def claim(self, patch_id: str, module: str) -> bool:
        """True for the one caller that is to apply this patch to this module."""
        with self._lock:
            outcome = self._outcomes.get(patch_id)
            if outcome is None or module not in outcome.waiting:
                return False
            waiting = tuple(each for each in outcome.waiting if each != module)
            self._outcomes[patch_id] = replace(outcome, waiting=waiting)
            return True

    def applied(self, patch_id: str, module: str) -> Outcome | None:
        """None if the patch was withdrawn while it was being applied."""
        with self._lock:
            outcome = self._outcomes.get(patch_id)
            if outcome is None or not outcome.active:
                return None
            patched = (*outcome.patched, module)
            reason = f"patched {', '.join(patched)}"
            outcome = replace(outcome, state=State.APPLIED, reason=reason, patched=patched)
            self._outcomes[patch_id] = outcome
            return outcome

    def withdraw(self, patch_id: str, state: State, reason: str) -> list[Outcome]:
        """Ends a patch and those that need it, and returns their new outcomes."""
        with self._lock:
            ended: dict[str, Outcome] = {}
            for outcome in (each for each in self._outcomes.values() if each.active):
                patch = outcome.patch
                if patch.id == patch_id:
                    ended[patch.id] = Outcome(patch, state, reason)
                elif lacking := [each for each in patch.needs if each in ended]:
                    why = f"needs {lacking[0]}, which does not apply"
                    ended[patch.id] = Outcome(patch, State.STOOD_DOWN, why)
            self._outcomes.update(ended)
            return list(ended.values())

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()
