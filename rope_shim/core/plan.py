"""What every patch should do on this install, and what is wrong with its settings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from rope_shim.core import manifest
from rope_shim.core.errors import ConfigError, did_you_mean
from rope_shim.core.manifest import Manifest
from rope_shim.core.packages import Package, find_package, with_dates
from rope_shim.core.patch import Patch
from rope_shim.core.planner import Forecast, Planner, Prediction
from rope_shim.core.settings import CONFIG, DISABLE, ENABLE, Settings

ADAPT = "`rope-shim adapt`"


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
        unmet = [
            f"on this untested build {patch_id} applies only if {ENABLE} names it: {each.reason}"
            for patch_id, each in self.predictions.items()
            if each.unmet
        ]
        return unmet + [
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
    def untested(self) -> list[Package]:
        return [each for each in self.packages.values() if each.untested]

    @property
    def carried(self) -> list[str]:
        return [patch_id for patch_id, each in self.predictions.items() if each.carried]

    @property
    def left_out(self) -> list[str]:
        return [patch_id for patch_id, each in self.predictions.items() if each.left_out]

    @property
    def guess(self) -> str:
        """What an untested build was taken for, and what came of that. Empty for any other."""
        if self.settings.inert or not self.untested:
            return ""
        taken = (
            f"{each} is untested, and was taken for {each.taken_for}" for each in self.untested
        )
        left = "no default one was left out"
        if self.left_out:
            left = f"these were left out, which {ADAPT} tries: {', '.join(self.left_out)}"
        return f"{'; '.join(taken)}. {len(self.carried)} patches were carried, and {left}"

    def guess_as_json(self) -> dict[str, object] | None:
        taken = {each.name: each.taken_for for each in self.untested}
        found = {"taken_for": taken, "carried": self.carried, "left_out": self.left_out}
        return dict(found) if taken else None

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
    packages = with_dates(packages, manifest.NEWEST)

    predictions: dict[str, Prediction] = {}
    planner = Planner(settings, loaded, packages, predictions)
    for patch in patches.values():
        if config_error and not settings.inert:
            predictions[patch.id] = Prediction(patch, Forecast.OFF, f"{CONFIG} cannot be used")
        else:
            predictions[patch.id] = planner.predict(patch)
    # `all` is the way out of any trouble, so it silences bad settings too.
    bad_settings = () if settings.inert else tuple(problems)
    return Plan(settings, loaded, packages, predictions, bad_settings, str(config_error or ""))


def how_to_turn_on(plan: Plan, patch_id: str) -> str:
    """The change of settings that would apply this patch; empty if it is on, or none would."""
    blocked = [each for each in with_needs(plan, patch_id) if not plan.predictions[each].active]
    if not blocked or not all(plan.predictions[each].forcible for each in blocked):
        return ""
    if any(CONFIG in plan.predictions[each].reason for each in blocked) and plan.bad_settings:
        return f"repair the file in {CONFIG}"
    if all(plan.predictions[each].left_out for each in blocked):
        return ADAPT.strip("`")
    if disabled := [each for each in blocked if plan.settings.disables(each)]:
        return f"take {', '.join(disabled)} out of {DISABLE}"
    return f"{ENABLE}={','.join(dict.fromkeys([*plan.settings.enable, *blocked]))}"


def with_needs(plan: Plan, patch_id: str) -> list[str]:
    needs = plan.predictions[patch_id].patch.needs
    return [*(each for needed in needs for each in with_needs(plan, needed)), patch_id]
