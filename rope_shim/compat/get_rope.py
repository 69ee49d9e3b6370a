"""The one door to vLLM's `get_rope`.

A patch gives `on_get_rope` a function, which is shown each `Call` before vLLM builds its rope. The
door sees what each one changed, so it knows which patch acted and whether the keys changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.compat.rope_call import Call
from rope_shim.compat.signatures import arguments
from rope_shim.core.errors import Refusal, describe
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import warn_or_refuse
from rope_shim.rotary.changes import changes
from rope_shim.rotary.resizing import Resizing
from rope_shim.rotary.spec import RopeSpec

__all__ = ["Call", "Phase", "on_get_rope"]  # `Call` is documented under this module's name

_being_built: ContextVar[RopeSpec | None] = ContextVar("rope being built", default=None)


class Phase(IntEnum):
    """Each phase sees the call as the earlier ones left it."""

    SITE = 0  # a private patch, which sees the call as the model made it
    MODEL = 1  # what the model asks for
    MATHS = 2  # what the rope makes of those settings
    LENGTH = 3  # how many rows its table has
    DEVICE = 4  # what a device needs of the finished rope


@dataclass(frozen=True, eq=False)
class _Step:
    target: Target
    amend: Callable[[Call], None]
    phase: Phase
    said: set[str] = field(default_factory=set)  # every layer asks

    @property
    def order(self) -> tuple[int, int, str]:
        """A site orders its own patches, with `after`. The manifest has no say in the rest."""
        return self.phase, -self.target.rank * (self.phase is Phase.SITE), self.target.patch_id


def on_get_rope(target: Target, amend: Callable[[Call], None], phase: Phase = Phase.SITE) -> None:
    target.join("get_rope", _door, _Step(target, amend, phase))


def being_built() -> RopeSpec | None:
    """The rope whose table is being computed, for a patch that uses `on_get_rope`."""
    return _being_built.get()


def _door(steps: Sequence[_Step], original: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        given = amended = arguments(original, *args, **kwargs)
        Call(steps[0].target, given).spec.get("rope_type")
    except (TypeError, ValueError, AttributeError):  # no rope that we know, and perhaps a mock
        return original(*args, **kwargs)
    calls, troubles = {}, {}
    for step in sorted(steps, key=lambda each: each.order):
        call = Call(step.target, amended)
        try:
            step.amend(call)
        except Refusal:
            raise
        except Exception as error:  # vLLM may well ignore the setting that we cannot read
            troubles[step] = describe(error)
        else:
            _record_amendment(Call(step.target, amended), call)
            calls[step], amended = call, call.arguments

    spec = Call(steps[0].target, amended).spec
    resizes = _resizes(list(calls.values()))
    rows = {each.stock: each.after for each in resizes}
    with holding(_being_built, spec):
        with Resizing(rows) if rows else nullcontext() as resizing:
            rope = original(*args, **kwargs) if amended == given else original(**amended)
        for each in resizes:
            if resizing and each.stock in resizing.resized:
                each.record(rope)
        # A private patch has the last word, as it had the first.
        for step in sorted(calls, key=lambda each: each.phase is Phase.SITE):
            rope = _finished(calls[step], rope)
    if any(step.target.has_acted for step in steps):
        Refill.install(rope, spec, rows)

    for step, cause in troubles.items():
        if cause not in step.said:
            said = f"{step.target.patch_id} cannot read a rope's settings: {cause}"
            warn_or_refuse(said, "vLLM builds that rope as it would without the patch")
            step.said.add(cause)
    return rope


def _record_amendment(before: Call, after: Call) -> None:
    if before.arguments != after.arguments:
        with suppress(Exception):
            old, new = before.effect(), after.effect()
            if old != new:
                after.target.acted(changes_keys=True, what=changes(old, new), values=new)
            elif not after.is_only_told_apart:
                after.target.acted(changes_keys=False)


@dataclass(frozen=True)
class _Resize:
    call: Call
    stock: int
    before: int
    after: int

    def record(self, rope: Any) -> None:
        what = f"a table lengthened from {self.before:,} to {self.after:,} rows"
        if self.after < self.before:
            saved = (self.before - self.after) * self.call.bytes_per_row
            what = f"{saved / 1e6:,.0f} MB saved on a table of {self.before:,} rows"
        self.call.target.acted(changes_keys=False, rope=rope, what=what, values=self.after)


def _resizes(calls: list[Call]) -> list[_Resize]:
    """For each length that the table may turn out to have, what each patch makes of it."""
    resizing = [(call, call.rows) for call in calls if call.rows]
    found = []
    for stock in calls[-1].table_lengths() if resizing else ():
        before = stock
        for call, rows in resizing:
            if (after := rows(before)) != before:
                found.append(_Resize(call, stock, before, after))
            before = after
    return found


def _finished(call: Call, rope: Any) -> Any:
    for finish in call.finishers:
        if (other := finish(rope)) is not None and other is not rope:
            what = f"{type(other).__name__} for {type(rope).__name__}"
            call.target.acted(changes_keys=True, rope=other, what=what)
            # Every layer of the model asks again, and must share this one table.
            cache = cached_ropes()
            cache.update({key: other for key, each in cache.items() if each is rope})
            rope = other
    return rope


@dataclass(frozen=True)
class Refill:
    """Takes the place of a rope's `_compute_cos_sin_cache`, which RL stacks call after a sleep."""

    compute: Function
    spec: RopeSpec
    rows: dict[int, int]

    @classmethod
    def install(cls, rope: Any, spec: RopeSpec, rows: dict[int, int]) -> None:
        compute = getattr(rope, "_compute_cos_sin_cache", None)
        if compute is not None and not isinstance(compute, cls):
            vars(rope)["_compute_cos_sin_cache"] = cls(compute, spec, rows)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with holding(_being_built, self.spec), Resizing(self.rows):
            return self.compute(*args, **kwargs)


def cached_ropes() -> dict[Any, Any]:
    cache: dict[Any, Any] = features.rotary_module()._ROPE_DICT
    return cache


@contextmanager
def private_cache() -> Iterator[None]:
    """Ropes built inside are shared with each other, and with none from before or after."""
    cache = cached_ropes()
    kept = dict(cache)
    cache.clear()
    try:
        yield
    finally:
        cache.clear()
        cache.update(kept)
