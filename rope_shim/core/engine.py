"""Applies the plan to this process, and records what happened."""

from __future__ import annotations

import dataclasses
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from rope_shim import __version__
from rope_shim.core.errors import ShimError, StandDown, describe
from rope_shim.core.imports import Watcher
from rope_shim.core.log import logger, set_level
from rope_shim.core.settings import STRICT, Settings
from rope_shim.core.shipped import hooked_modules
from rope_shim.core.state import State
from rope_shim.core.swaps import Swaps, Target

if TYPE_CHECKING:
    from rope_shim.core.patch import Patch
    from rope_shim.core.plan import Decision, Plan

Service = Callable[[Target], None]


class Engine:
    """Keeps the loaded modules in line with the settings.

    The settings are read again at every hook, because a Ray worker is given them only after it
    has imported vLLM. They are frozen once a model may have been built.
    """

    def __init__(self, find_device: Callable[[], str]) -> None:
        self._find_device = find_device
        self._swaps = Swaps()
        self._watcher = Watcher(lambda name: self.sync(may_wait=name in self._early))
        self._early: set[str] = set()
        self._plan: Plan | None = None
        self._frozen = False
        self._records: dict[str, Decision] = {}
        self._patched: set[tuple[str, str]] = set()  # (patch id, module)
        self._services: list[tuple[str, str, Service]] = []
        self._faults: list[str] = []
        self._said: set[str] = set()
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def serve(self, purpose: str, module: str, service: Service, *, early: bool = False) -> None:
        """Registers plumbing that the shim needs whichever patches are on.

        An `early` module is one that even a bare `import vllm` loads.
        """
        if early:
            self._early.add(module)
        self._services.append((purpose, module, service))
        self._watcher.watch(module)

    def sync(self, *, may_wait: bool = False) -> None:
        """Does whatever has become due. Under strict mode, raises while anything is wrong.

        Judging the patches costs more than all the rest. With `may_wait` and no settings to
        complain of, it is left to the first hook that needs it.
        """
        with self._lock, self._containing_errors():
            if may_wait and self._plan is None and Settings.read() == Settings():
                for module in hooked_modules():
                    self._watcher.watch(module)
            else:
                self._replan()
        self._import_due_patches()
        with self._lock:
            with self._containing_errors():
                self._start_services()
                for patch_id in self._records:
                    if patch_id not in self._importing:  # whoever imports it will apply it
                        self._advance(patch_id)
            self._enforce()

    def audit(self) -> None:
        """Fails each patch whose target another library has replaced since."""
        with self._lock:
            for patch_id in self._records:
                if lost := self._swaps.lost(patch_id):
                    self._withdraw(patch_id, State.FAILED, f"{lost[0]} was replaced after patching")
            self._enforce()

    def freeze(self) -> None:
        self._frozen = True

    def fault(self, message: str) -> None:
        """Reports something that strict mode does not tolerate."""
        with self._lock:
            self._note_fault(message)
            self._enforce()

    def planned(self) -> list[Patch]:
        """The patches that the settings turn on here, whatever has been imported so far."""
        self._ensure_plan()
        decisions = self._plan.decisions.values() if self._plan else ()
        return [decision.patch for decision in decisions if decision.active]

    def effective(self) -> list[Patch]:
        """The planned patches, less those that have failed or stood down since."""
        self._ensure_plan()
        return [record.patch for record in self._records.values() if record.active]

    def status(self) -> dict[str, Any]:
        with self._lock:
            plan = self._plan or _make_plan(Settings.read())
            records = self._records or {
                patch_id: _initial_record(decision) for patch_id, decision in plan.decisions.items()
            }
            return {
                "rope_shim": __version__,
                "packages": plan.versions,
                "patches": [record.as_json() for record in records.values()],
                "problems": [*plan.problems, *self._faults],
            }

    @contextmanager
    def _containing_errors(self) -> Iterator[None]:
        """Our own bug must not stop the host's import."""
        try:
            yield
        except Exception as error:
            self._note_fault(f"internal error: {describe(error)}")
            logger.debug("traceback", exc_info=True)

    def _import_due_patches(self) -> None:
        """Outside the lock: a patch may import what another thread, waiting on us, is importing."""
        for patch_id, record in list(self._records.items()):
            due = record.state is State.PENDING and any(map(self._watcher.loaded, record.modules))
            if due and patch_id not in self._importing:
                self._importing.add(patch_id)
                with suppress(Exception, SystemExit):  # `_advance` meets it again, and reports it
                    record.patch.load()
                self._importing.discard(patch_id)

    def _ensure_plan(self) -> None:
        if self._plan is None:
            self.sync()

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()
        self._importing: set[str] = set()

    def _replan(self) -> None:
        settings = Settings.read()
        if self._plan is not None and settings == self._plan.settings:
            return
        if self._plan is not None and self._frozen:
            self._say(logging.WARNING, "the settings changed after a worker started; ignoring them")
            return
        set_level(settings.log_level)
        before, plan = self._plan, _make_plan(settings)
        self._plan = plan
        previous = before.decisions if before else {}
        for patch_id, decision in previous.items():
            if not _same_work(decision, plan.decisions.get(patch_id)):
                if self._records.pop(patch_id).state is State.APPLIED:
                    logger.info("removed %s, as the settings have changed", patch_id)
                self._undo(patch_id)
        self._records = {
            patch_id: self._records.get(patch_id) or _initial_record(decision)
            for patch_id, decision in plan.decisions.items()
        }
        self._announce(plan)
        # Patches that are off are watched too: the settings may have changed by then.
        for decision in plan.decisions.values():
            for hook in decision.patch.hooks:
                self._watcher.watch(hook.module)

    def _announce(self, plan: Plan) -> None:
        for problem in plan.problems:
            self._say(logging.WARNING, problem)
        for package in plan.packages.values():
            if package.release is None and not plan.settings.inert:
                self._say(
                    logging.WARNING,
                    f"cannot tell which release {package} is, so its patches stand down unless "
                    "named; `rope-shim verify` shows which ones it needs",
                )
        for patch_id, decision in plan.decisions.items():
            if decision.moved:
                self._say(logging.WARNING, _failure(self._records[patch_id]))
            elif not decision.active:
                self._say(logging.DEBUG, f"{patch_id} is {decision.state.value}: {decision.reason}")

    def _start_services(self) -> None:
        for entry in list(self._services):
            purpose, name, service = entry
            module = self._watcher.loaded(name)
            if module is None or entry not in self._services:
                continue
            self._services.remove(entry)
            try:
                service(Target(module, self._swaps, f"{purpose} in {name}", rank=-1))
            except Exception as error:
                self._swaps.undo(f"{purpose} in {name}")
                if self.planned():
                    self._note_fault(f"cannot {purpose}: {describe(error)}")

    def _advance(self, patch_id: str) -> None:
        for name in self._records[patch_id].modules:
            module = self._watcher.loaded(name)
            record = self._records[patch_id]
            if module is None or not record.active or (patch_id, name) in self._patched:
                continue
            self._patched.add((patch_id, name))
            try:
                self._check_device(record.patch)
                rank = list(self._records).index(patch_id)
                record.patch.load().apply(Target(module, self._swaps, patch_id, rank))
            except StandDown as reason:
                self._withdraw(patch_id, State.STOOD_DOWN, str(reason))
            except (Exception, SystemExit) as error:
                self._withdraw(patch_id, State.FAILED, describe(error))
                logger.debug("traceback of %s", patch_id, exc_info=True)
            else:
                self._record_applied(patch_id, name)

    def _check_device(self, patch: Patch) -> None:
        if patch.devices and (device := self._find_device()) not in patch.devices:
            wanted = " or ".join(patch.devices)
            raise StandDown(f"it is for {wanted}, and the device is {device or 'unknown'}")

    def _record_applied(self, patch_id: str, module: str) -> None:
        record = self._records[patch_id]
        if record.state is State.PENDING:
            logger.info("applied %s v%d: %s", patch_id, record.patch.version, record.patch.summary)
        if record.active:
            done = ", ".join(name for name in record.modules if (patch_id, name) in self._patched)
            self._update(patch_id, State.APPLIED, f"patched {done}")
        if self._watcher.missed(module):
            self._say(
                logging.WARNING,
                f"{module} was loaded unpatched and has been patched late; "
                "objects built from it before now may keep the old code",
            )

    def _withdraw(self, patch_id: str, state: State, reason: str) -> None:
        self._undo(patch_id)
        record = self._update(patch_id, state, reason)
        if state is State.FAILED:
            self._say(logging.WARNING, _failure(record))
        else:
            self._say(logging.DEBUG, f"{patch_id} stood down: {reason}")
        for other_id, other in self._records.items():
            if other.active and patch_id in other.patch.needs:
                self._withdraw(
                    other_id, State.STOOD_DOWN, f"needs {patch_id}, which does not apply"
                )

    def _undo(self, patch_id: str) -> None:
        self._swaps.undo(patch_id)
        self._patched = {pair for pair in self._patched if pair[0] != patch_id}

    def _update(self, patch_id: str, state: State, reason: str) -> Decision:
        record = dataclasses.replace(self._records[patch_id], state=state, reason=reason)
        self._records[patch_id] = record
        return record

    def _note_fault(self, message: str) -> None:
        if message not in self._faults:
            self._faults.append(message)
            logger.error(message)

    def _say(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.log(level, message)

    def _enforce(self) -> None:
        settings = self._plan.settings if self._plan else Settings.read()
        failures = [_failure(each) for each in self._records.values() if each.state is State.FAILED]
        wrong = [*(self._plan.problems if self._plan else ()), *failures, *self._faults]
        if wrong and settings.strict:
            raise ShimError(f"rope-shim ({STRICT} is set): {'; '.join(wrong)}")


def _make_plan(settings: Settings) -> Plan:
    from rope_shim.core.plan import make_plan  # see `sync`

    return make_plan(settings)


def _initial_record(decision: Decision) -> Decision:
    if decision.moved:
        return dataclasses.replace(decision, state=State.FAILED)
    if decision.active:
        reason = f"waiting for {' or '.join(decision.modules)} to be imported"
        return dataclasses.replace(decision, state=State.PENDING, reason=reason)
    return decision


def _same_work(old: Decision, new: Decision | None) -> bool:
    return new is not None and old.active and (old.patch, old.modules) == (new.patch, new.modules)


def _failure(record: Decision) -> str:
    return f"{record.patch.id} failed and is not applied: {record.reason}"
