"""Predicts, from the settings and what is installed, what each patch should do."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from rope_shim.core import manifest
from rope_shim.core.errors import ConfigError, did_you_mean
from rope_shim.core.manifest import Manifest
from rope_shim.core.packages import Package, find_package, locate
from rope_shim.core.patch import Hook, Patch, format_range
from rope_shim.core.settings import CONFIG, DISABLE, ENABLE, Settings


class Forecast(str, Enum):
    OFF = "off"
    STOOD_DOWN = "stood-down"
    WILL_APPLY = "will-apply"
    CONDITIONAL = "conditional"


@dataclass(frozen=True)
class Prediction:
    """What a patch should do here. `outcomes.py` has what it did."""

    patch: Patch
    forecast: Forecast
    reason: str
    modules: tuple[str, ...] = ()  # what it hooks on this install
    moved: bool = False  # it should apply, but a module that it hooks is not there
    forcible: bool = True  # naming it in ROPE_SHIM_ENABLE would get past the reason
    forced: bool = False  # it is out of range, and active only because it is named there

    @property
    def active(self) -> bool:
        return self.forecast in (Forecast.WILL_APPLY, Forecast.CONDITIONAL)

    def is_same_work(self, other: Prediction) -> bool:
        return self.active and (self.patch, self.modules) == (other.patch, other.modules)

    def as_json(self) -> dict[str, object]:
        patch = self.patch
        return {
            "id": patch.id,
            "version": patch.version,
            "state": self.forecast.value,
            "reason": self.reason,
        }


@dataclass(frozen=True)
class Plan:
    settings: Settings
    manifest: Manifest
    packages: dict[str, Package]  # the installed ones, of those that patches name
    predictions: dict[str, Prediction]
    bad_settings: tuple[str, ...]
    config_error: str = ""

    @property
    def unusable(self) -> str:
        """Why the site config leaves out patches that its author cannot have meant to."""
        if self.settings.inert:
            return ""
        unknown = [
            f"the lock pins {each}, which is no patch{did_you_mean(each, self.predictions)}"
            for each in self.manifest.lock or ()
            if each not in self.predictions and not self.settings.disables(each)
        ]
        lost = [
            f"{patch.id} needs {patch.module}, and there is no such file"
            for patch in self.active
            if patch.module.endswith(".py") and not os.path.isfile(patch.module)
        ]
        return next(filter(None, [self.config_error, *unknown, *lost]), "")

    @property
    def problems(self) -> tuple[str, ...]:
        """What fails `rope-shim status`, and stops a strict server."""
        return (*self.bad_settings, *self._broken_pins())

    @property
    def notes(self) -> list[str]:
        return [
            f"`version` on {patch_id} only relabels it, and is no pin; `rope-shim lock` makes one"
            for patch_id in self.manifest.relabelled()
            if not self.settings.inert
        ]

    @property
    def versions(self) -> dict[str, str | None]:
        return {name: package.version or None for name, package in self.packages.items()}

    @property
    def active(self) -> list[Patch]:
        return [each.patch for each in self.predictions.values() if each.active]

    @property
    def warnings(self) -> list[str]:
        """What a server should be told: the problems, and what strict mode lets pass."""
        unknown = [
            f"cannot tell which release {package} is, so its patches stand down unless named; "
            "`rope-shim verify` shows which ones it needs"
            for package in self.packages.values()
            if package.release is None and not self.settings.inert
        ]
        return [*self.problems, *self.notes, *unknown]

    def _broken_pins(self) -> Iterator[str]:
        for patch_id, pinned in (self.manifest.lock or {}).items():
            if self._is_switched_off(patch_id):  # an operator's off switch beats the lock
                continue
            pin, prediction = f"the lock pins {patch_id} v{pinned}", self.predictions.get(patch_id)
            if prediction is None:
                yield f"{pin}, and there is no such patch here"
            elif not prediction.active:
                yield f"{pin}, which does not apply: {prediction.reason}"
            elif (version := self.manifest.code_version(patch_id)) != pinned:
                yield f"{pin}, and this install has v{version}"

    def _is_switched_off(self, patch_id: str) -> bool:
        if self.settings.disables(patch_id):
            return True
        patch = self.manifest.patches.get(patch_id)
        if patch is None or self.predictions[patch_id].active:
            return False
        return patch.enabled is False or any(map(self._is_switched_off, patch.needs))


def make_plan(settings: Settings) -> Plan:
    problems = list(settings.problems)
    config_error = None
    try:
        loaded = manifest.load(settings.config)
        problems += settings.unmatched(loaded.patches)
    except ConfigError as error:
        loaded, config_error = Manifest(manifest.builtin()), error
        problems.append(f"{error}. No patch applies, as the file may have held an off switch")

    patches = loaded.patches
    names = {name for patch in patches.values() for name in (*patch.requires, *patch.unless)}
    packages = {name: found for name in sorted(names) if (found := find_package(name))}

    predictions: dict[str, Prediction] = {}
    for patch in patches.values():
        if config_error and not settings.inert:
            predictions[patch.id] = Prediction(patch, Forecast.OFF, f"{CONFIG} cannot be used")
        else:
            predictions[patch.id] = _predict(patch, settings, loaded.lock, packages, predictions)
    # `all` is the way out of any trouble, so it silences bad settings too.
    bad_settings = () if settings.inert else tuple(problems)
    return Plan(settings, loaded, packages, predictions, bad_settings, str(config_error or ""))


def _predict(
    patch: Patch,
    settings: Settings,
    lock: dict[str, int] | None,
    packages: dict[str, Package],
    earlier: dict[str, Prediction],
) -> Prediction:
    if reason := _why_off(patch, settings, lock):
        return Prediction(patch, Forecast.OFF, reason)
    if reason := _why_never(patch, packages):
        return Prediction(patch, Forecast.STOOD_DOWN, reason, forcible=False)
    out_of_range = _why_out_of_range(patch, packages)
    if out_of_range and not settings.forces(patch.id):
        return Prediction(patch, Forecast.STOOD_DOWN, out_of_range)
    if reason := _why_unsupported(patch, earlier):
        return Prediction(patch, Forecast.STOOD_DOWN, reason)

    modules = tuple(hook.module for hook in patch.hooks if _is_due(hook, packages))
    missing = [module for module in modules if locate(module) is None]
    if missing or not modules:
        reason = f"its target has moved: there is no module {(missing or patch.hooks)[0]}"
        return Prediction(patch, Forecast.STOOD_DOWN, reason, moved=True, forcible=False)

    reason = ", ".join(str(packages[name]) for name in patch.requires)
    reason += f" is untested, but {ENABLE} names this patch" if out_of_range else " is in range"
    conditions = [f"on {' or '.join(patch.devices)}"] if patch.devices else []
    conditions += [patch.condition] if patch.condition else []
    reason += f"; acts {', '.join(conditions)}" if conditions else ""
    forecast = Forecast.CONDITIONAL if conditions else Forecast.WILL_APPLY
    return Prediction(patch, forecast, reason, modules, forced=bool(out_of_range))


def _why_off(patch: Patch, settings: Settings, lock: dict[str, int] | None) -> str:
    if settings.disables(patch.id):
        return f"switched off by {DISABLE}"
    if patch.enabled is False and not settings.forces(patch.id):
        return f"switched off in {CONFIG}"
    if lock is not None:
        allowed = patch.id in lock or settings.forces(patch.id)
        return "" if allowed else f"not in the lock in {CONFIG}"
    if not (patch.default or patch.enabled or settings.enables(patch.id)):
        return f"opt-in: set {ENABLE}={patch.id}"
    return ""


def _why_never(patch: Patch, packages: dict[str, Package]) -> str:
    for name in patch.requires:
        if name not in packages:
            return f"{name} is not installed"
    # Doing a plugin's job a second time can be silently wrong.
    for name, releases in patch.unless.items():
        package = packages.get(name)
        if package and package.may_be_within(releases):
            return f"{package} brings its own code for this"
    return ""


def _why_out_of_range(patch: Patch, packages: dict[str, Package]) -> str:
    for name, releases in patch.requires.items():
        package = packages[name]
        if package.release is None:
            return f"the version of {name} is unknown ({package.version or 'none is recorded'})"
        if not package.within(releases):
            return f"{package} is outside {format_range(releases)}"
    return ""


def _why_unsupported(patch: Patch, earlier: dict[str, Prediction]) -> str:
    lacking = [needed for needed in patch.needs if not earlier[needed].active]
    return f"needs {lacking[0]}, which does not apply" if lacking else ""


def _is_due(hook: Hook, packages: dict[str, Package]) -> bool:
    if not hook.releases:
        return True
    owner = next(
        (each for name, each in packages.items() if hook.module.startswith(f"{name}.")), None
    )
    if owner is None or owner.release is None:
        return locate(hook.module) is not None
    return owner.within(hook.releases)


def how_to_turn_on(plan: Plan, patch_id: str) -> str:
    """The change of settings that would apply this patch; empty if it is on, or none would."""
    blocked = [each for each in _with_needs(plan, patch_id) if not plan.predictions[each].active]
    if not blocked or not all(plan.predictions[each].forcible for each in blocked):
        return ""
    if any(CONFIG in plan.predictions[each].reason for each in blocked) and plan.bad_settings:
        return f"repair the file in {CONFIG}"
    if disabled := [each for each in blocked if plan.settings.disables(each)]:
        return f"take {', '.join(disabled)} out of {DISABLE}"
    return f"{ENABLE}={','.join(dict.fromkeys([*plan.settings.enable, *blocked]))}"


def _with_needs(plan: Plan, patch_id: str) -> list[str]:
    needs = plan.predictions[patch_id].patch.needs
    return [*(each for needed in needs for each in _with_needs(plan, needed)), patch_id]
