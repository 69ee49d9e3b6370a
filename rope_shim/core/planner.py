"""Predicts, from the settings and what is installed, what one patch should do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

from rope_shim.core.manifest import Manifest
from rope_shim.core.packages import Package, locate
from rope_shim.core.patch import Hook, Patch, format_range
from rope_shim.core.settings import CONFIG, DISABLE, ENABLE, Settings

if TYPE_CHECKING:
    from rope_shim.core.carrying import Carrier

_IN_RANGE = " is in range"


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
    carried: bool = False  # the build is untested, and the code that it wraps is not
    left_out: bool = False  # the release that the build was taken for would have had it
    unmet: bool = False  # the site asked for it, and the build is untested
    insisted: bool = False  # it is named or pinned, so strict mode may not let it go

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


@dataclass
class Planner:
    settings: Settings
    manifest: Manifest
    packages: dict[str, Package]
    earlier: dict[str, Prediction]
    _carrier: Carrier | None = None

    def predict(self, patch: Patch) -> Prediction:
        if reason := _why_off(patch, self.settings, self.manifest.lock):
            return Prediction(patch, Forecast.OFF, reason)
        if reason := _why_never(patch, self.packages):
            return Prediction(patch, Forecast.STOOD_DOWN, reason, forcible=False)
        is_guess = any(self.packages[name].untested for name in patch.requires)
        # A range that the site wrote is about the version as it is spelled.
        entry = self.manifest.site_entries.get(patch.id, {})
        if not patch.is_shipped or "requires" in entry or ("hooks" in entry and is_guess):
            numbered = {name: each.as_numbered for name, each in self.packages.items()}
            doubt = _why_out_of_range(patch, numbered)
            found = self._unless(doubt, patch, numbered)
            return replace(found, unmet=is_guess and bool(doubt) and not found.active)
        if is_guess:
            return self._by_code(patch)
        return self._unless(_why_out_of_range(patch, self.packages), patch, self.packages)

    def _by_code(self, patch: Patch) -> Prediction:
        from rope_shim.core.carrying import Carrier  # a tested release is spared all this

        self._carrier = self._carrier or Carrier(self.packages)
        doubt = _why_out_of_range(patch, self.packages)
        is_due, is_opt_in = not doubt and patch.default, not doubt and not patch.default
        doubt = "an opt-in is not carried" if is_opt_in else doubt
        doubt = doubt or self._carrier.why_not(patch, modules_of(patch, self.packages))
        found = self._unless(doubt, patch, self.packages)
        lacks_one_left_out = any(self.earlier[each].left_out for each in patch.needs)
        is_left_out = is_due and bool(doubt or found.moved or lacks_one_left_out)
        insisted = self.settings.forces(patch.id) or patch.id in (self.manifest.lock or ())
        found = replace(found, insisted=insisted, moved=found.moved and insisted)
        if not found.active:
            return replace(found, left_out=is_left_out, unmet=is_opt_in)
        if found.forced:
            return found
        reason = found.reason.replace(_IN_RANGE, " is untested, but its code fits this patch")
        return replace(found, reason=reason, carried=True)

    def _unless(self, doubt: str, patch: Patch, packages: dict[str, Package]) -> Prediction:
        if doubt and not self.settings.forces(patch.id):
            return Prediction(patch, Forecast.STOOD_DOWN, doubt)
        if reason := _why_unsupported(patch, self.earlier):
            return Prediction(patch, Forecast.STOOD_DOWN, reason)

        modules = modules_of(patch, self.packages if patch.is_shipped else packages)
        missing = [module for module in modules if locate(module) is None]
        if missing or not modules:
            reason = f"its target has moved: there is no module {(missing or patch.hooks)[0]}"
            return Prediction(patch, Forecast.STOOD_DOWN, reason, moved=True, forcible=False)

        reason = ", ".join(str(packages[name]) for name in patch.requires)
        reason += f" is untested, but {ENABLE} names this patch" if doubt else _IN_RANGE
        conditions = [f"on {' or '.join(patch.devices)}"] if patch.devices else []
        conditions += [patch.condition] if patch.condition else []
        reason += f"; acts {', '.join(conditions)}" if conditions else ""
        forecast = Forecast.CONDITIONAL if conditions else Forecast.WILL_APPLY
        return Prediction(patch, forecast, reason, modules, forced=bool(doubt))


def modules_of(patch: Patch, packages: dict[str, Package]) -> tuple[str, ...]:
    return tuple(hook.module for hook in patch.hooks if _is_due(hook, packages))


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
            taken = f", taken for {package.taken_for}," * package.untested
            return f"{package}{taken} is outside {format_range(releases)}"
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
