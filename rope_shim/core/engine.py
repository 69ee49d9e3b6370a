"""Applies the plan to this process as its modules load."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rope_shim import __version__
from rope_shim.core.acts import Acts
from rope_shim.core.errors import Refusal, ShimError, StandDown, describe, printable
from rope_shim.core.fingerprint import fingerprint
from rope_shim.core.imports import Loader, Watcher
from rope_shim.core.log import logger, set_level
from rope_shim.core.outcomes import Ledger, Outcome, State
from rope_shim.core.settings import CONFIG, DISABLE, STRICT, Settings
from rope_shim.core.shipped import hooked_modules
from rope_shim.core.swaps import Swaps, Target

if TYPE_CHECKING:
    from types import ModuleType

    from rope_shim.core.patch import Patch
    from rope_shim.core.plan import Plan

Service = Callable[[Target], object]
OUTERMOST = 10**6  # the rank of a service, which sees all that the patches did


class Engine:
    """Keeps the loaded modules in line with the settings.

    The settings are read again at every hook, because a Ray worker is given them only after it
    has imported vLLM. They are frozen once a model may have been built.
    """

    def __init__(self, find_device: Callable[[], str]) -> None:
        self.acts = Acts()
        self._find_device = find_device
        self._ledger = Ledger()
        self.swaps = Swaps()
        self._loader = Loader()
        self._watcher = Watcher(lambda name: self.sync(may_wait=name in self._early))
        self._early: set[str] = set()
        self._frozen = False
        self._services: dict[tuple[str, str], Service] = {}
        self._failed_services: set[tuple[str, str]] = set()
        self._faults: list[str] = []
        self._said: set[str] = set()

    def serve(self, purpose: str, module: str, service: Service, *, early: bool = False) -> None:
        """Registers plumbing that the shim needs whichever patches are on.

        An `early` module is one that even a bare `import vllm` loads.
        """
        if early:
            self._early.add(module)
        self._services[purpose, module] = service
        self._watcher.watch(module)

    def sync(self, *, may_wait: bool = False) -> None:
        """Does whatever has become due. Under strict mode, raises while anything is wrong.

        Planning would take `import vllm` over its limit. With `may_wait` and no settings to
        complain of, it is left to the first hook that needs it.
        """
        try:
            if may_wait and self._ledger.plan is None and Settings.read() == Settings():
                for module in hooked_modules():
                    self._watcher.watch(module)
            else:
                self._replan()
            self._start_services()
            for rank, outcome in enumerate(self._ledger.outcomes()):
                self._advance(outcome, rank)
        except Exception as error:  # our own bug must not stop the host's import
            self._note_fault(f"internal error: {describe(error)}")
            logger.debug("traceback", exc_info=True)
        self._enforce()

    def audit(self) -> None:
        """Withdraws each patch whose target another library has replaced since.

        A vendor's plugin has every right to, so beside one that is no failure.
        """
        state = State.STOOD_DOWN if self._is_beside_plugin() else State.FAILED
        for outcome in self._ledger.outcomes():
            if lost := self.swaps.lost(outcome.patch.id):
                reason = f"{lost[0]} was replaced after patching"
                self._withdraw(outcome.patch.id, state, reason)
        self._enforce()

    def _is_beside_plugin(self) -> bool:
        platform = getattr(self._watcher.loaded("vllm.platforms"), "current_platform", None)
        return platform is not None and not type(platform).__module__.startswith("vllm.")

    def freeze(self) -> None:
        self._frozen = True

    @contextmanager
    def switched(self, **variables: str) -> Iterator[None]:
        """Runs a block under other `ROPE_SHIM_*` values, which saves importing vLLM again."""
        before = {name: os.environ.get(name, "") for name in variables}
        self._switch(variables)
        try:
            yield
        finally:
            self._switch(before)

    def has_failed(self, purpose: str, module: str) -> bool:
        return (purpose, module) in self._failed_services

    def require_usable_config(self) -> None:
        """For where a model is about to be served. Any other program only gets the warning."""
        self.sync()
        if self._ledger.plan and (cause := self._ledger.plan.unusable):
            raise Refusal(
                f"rope-shim: the site config cannot be used, so this model may be served wrongly. "
                f"Mend it, unset {CONFIG}, or set {DISABLE}=all. The cause: {printable(cause)}"
            )

    @property
    def settings(self) -> Settings:
        return self._ledger.plan.settings if self._ledger.plan else Settings.read()

    @property
    def plan(self) -> Plan:
        return self._ledger.plan or _make_plan(Settings.read())

    def planned(self) -> list[Patch]:
        """The patches that the settings turn on here, whatever has been imported so far."""
        self._ensure_plan()
        return self._ledger.plan.active if self._ledger.plan else []

    def effective(self) -> list[Patch]:
        """The planned patches, less those that have failed or stood down since."""
        self._ensure_plan()
        return [outcome.patch for outcome in self._ledger.outcomes() if outcome.active]

    def status(self) -> dict[str, Any]:
        plan = self.plan
        predicted = map(Outcome.before_any_import, plan.predictions.values())
        return {
            "rope_shim": __version__,
            "packages": plan.versions,
            "untested": plan.guess_as_json(),
            "fingerprint": fingerprint(plan.active),
            "patches": [self._as_json(each) for each in self._ledger.outcomes() or predicted],
            "problems": [*plan.problems, *self._faults],
        }

    def _as_json(self, outcome: Outcome) -> dict[str, object]:
        patch = outcome.patch
        act = self.acts.of(patch.id)
        # A private patch need not say when it acts, and then nobody knows.
        unknown = outcome.state is State.APPLIED and not (patch.acts or act)
        return {
            "id": patch.id,
            "version": patch.version,
            "state": outcome.state.value,
            "reason": outcome.reason,
            "acted": None if unknown else act is not None,
            "changed_keys": None if unknown else bool(act and act.changes_keys),
        }

    def _ensure_plan(self) -> None:
        if self._ledger.plan is None:
            self.sync()

    def _switch(self, variables: dict[str, str]) -> None:
        if self._frozen:
            raise ShimError("patches cannot be switched once a worker has started in this process")
        os.environ.update(variables)
        self.sync()

    def _replan(self) -> None:
        settings, before = Settings.read(), self._ledger.plan
        if before is not None and settings == before.settings:
            return
        if before is not None and self._frozen:
            self._say(logging.WARNING, "the settings changed after a worker started; ignoring them")
            return
        set_level(settings.log_level)
        plan = _make_plan(settings)
        for outcome in self._ledger.adopt(plan):
            self._undo(outcome.patch.id)
            if outcome.state is State.APPLIED:
                logger.info("removed %s, as the settings have changed", outcome.patch.id)
        for warning in plan.warnings:
            self._say(logging.WARNING, warning)
        for outcome in self._ledger.outcomes():
            self._report(outcome)
            # Patches that are off are watched too: the settings may have changed by then.
            for hook in outcome.patch.hooks:
                self._watcher.watch(hook.module)

    def _start_services(self) -> None:
        tried: set[tuple[str, str]] = set()
        # One service may register others.
        while untried := [each for each in list(self._services) if each not in tried]:
            tried.update(untried)
            self._start(untried)

    def _start(self, services: list[tuple[str, str]]) -> None:
        for purpose, name in services:
            module = self._watcher.loaded(name)
            service = self._services.pop((purpose, name), None) if module else None
            if module is None or service is None:
                continue
            try:
                service(Target(module, self.swaps, f"{purpose} in {name}", OUTERMOST, self.acts))
            except Exception as error:
                self.swaps.undo(f"{purpose} in {name}")
                self._failed_services.add((purpose, name))
                if self.planned():
                    self._note_fault(f"cannot {purpose}: {describe(error)}")

    def _advance(self, outcome: Outcome, rank: int) -> None:
        """Applies one patch to those of its modules that have loaded."""
        patch = outcome.patch
        if not any(map(self._watcher.loaded, outcome.waiting)):
            return
        try:
            if patch.devices and (device := self._find_device()) not in patch.devices:
                wanted = " or ".join(patch.devices)
                raise StandDown(f"it is for {wanted}, and the device is {device or 'unknown'}")
            code = self._loader.load(patch)
            for name in outcome.waiting:
                module = self._watcher.loaded(name)
                if code and module and self._ledger.claim(patch.id, name):
                    self._apply(
                        patch, code, name, Target(module, self.swaps, patch.id, rank, self.acts)
                    )
        except StandDown as reason:
            self._withdraw(patch.id, State.STOOD_DOWN, str(reason))
        except (Exception, SystemExit) as error:
            self._give_up(patch.id, describe(error))
            logger.debug("traceback of %s", patch.id, exc_info=True)

    def _give_up(self, patch_id: str, reason: str) -> None:
        """Nobody promised that a carried patch would fit, so strict mode lets that one go."""
        prediction = self.plan.predictions.get(patch_id)
        if prediction and prediction.carried and not prediction.insisted:
            self._say(logging.WARNING, f"{patch_id} does not fit this untested build: {reason}")
            self._withdraw(patch_id, State.STOOD_DOWN, reason)
        else:
            self._withdraw(patch_id, State.FAILED, reason)

    def _apply(self, patch: Patch, code: ModuleType, name: str, target: Target) -> None:
        getattr(code, patch.function_for(name))(target)
        outcome = self._ledger.applied(patch.id, name)
        if outcome is None:
            self._undo(patch.id)
            return
        if len(outcome.patched) == 1:
            logger.debug("applied %s v%d: %s", patch.id, patch.version, patch.summary)
        if self._watcher.missed(name):
            self._say(
                logging.WARNING,
                f"{name} was loaded unpatched and has been patched late; "
                "objects built from it before now may keep the old code",
            )

    def _withdraw(self, patch_id: str, state: State, reason: str) -> None:
        ended = self._ledger.withdraw(patch_id, state, reason)
        # Its own swaps go even if another thread has just ended it.
        for each in {patch_id, *(outcome.patch.id for outcome in ended)}:
            self._undo(each)
        for outcome in ended:
            self._report(outcome)

    def _undo(self, patch_id: str) -> None:
        self.swaps.undo(patch_id)
        self.acts.forget(patch_id)

    def _report(self, outcome: Outcome) -> None:
        if outcome.failure:
            self._say(logging.WARNING, outcome.failure)
        elif not outcome.active:
            self._say(
                logging.DEBUG, f"{outcome.patch.id} is {outcome.state.value}: {outcome.reason}"
            )

    def _note_fault(self, message: str) -> None:
        if message not in self._faults:
            self._faults.append(message)
            logger.error(message)

    def _say(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.log(level, message)

    def _enforce(self) -> None:
        plan = self._ledger.plan
        if not self.settings.strict:
            return
        failures = [each.failure for each in self._ledger.outcomes() if each.failure]
        if wrong := [*(plan.problems if plan else ()), *failures, *self._faults]:
            raise ShimError(f"rope-shim ({STRICT} is set): {printable('; '.join(wrong))}")


def _make_plan(settings: Settings) -> Plan:
    from rope_shim.core.plan import make_plan  # see `sync`

    return make_plan(settings)
