"""The one adapter to vLLM's `get_rope`, whichever of its signatures this release has.

A patch gives `on_get_rope` a function, which is shown each `Call` before vLLM builds its rope.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

from rope_shim.compat import features, gains, serving
from rope_shim.compat.callers import Caller, find_caller
from rope_shim.compat.signatures import arguments
from rope_shim.core.errors import describe
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import warn_or_refuse
from rope_shim.rotary import scaling
from rope_shim.rotary.resizing import Resizing
from rope_shim.rotary.spec import RopeSpec
from rope_shim.rotary.table import extended

Value = TypeVar("Value")

_SHARE = "partial_rotary_factor"
_NOT_SCALING = ("rope_theta", _SHARE, "rope_dim", "mrope_section", "mrope_interleaved")
_ROWS = "rope_shim_rows"  # among the settings, so that it is part of the cache's key
_ROOM_FOR_VIDEO = 4  # vLLM's own allowance, since a video's positions count time and not tokens
_being_built: ContextVar[RopeSpec | None] = ContextVar("rope being built", default=None)


class Call:
    """One call to `get_rope`. What is amended becomes part of its cache's key."""

    def __init__(
        self, target: Target, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._target, self._original, self._args, self._kwargs = target, original, args, kwargs
        self._arguments = arguments(original, *args, **kwargs)
        self._key = "rope_parameters" if "rope_parameters" in self._arguments else "rope_scaling"
        self._resizing: Resizing | None = None
        self._finishers: list[Callable[[Any], Any]] = []

    @property
    def spec(self) -> RopeSpec:
        """Before 0.13 the base or the width is an argument, and not one of the settings."""
        given = self._arguments.get
        settings, head_size = given(self._key) or {}, given("head_size", 0)
        if "rotary_dim" in self._arguments:
            width = int(self._arguments["rotary_dim"] * min(given(_SHARE, 1), 1))
        else:
            width = settings.get("rope_dim") or int(head_size * (settings.get(_SHARE) or 1))
        return RopeSpec(
            head_size=head_size,
            width=width,
            max_position=given("max_position") or 0,
            theta=given("base") or settings.get("rope_theta") or 10000,
            neox=bool(given("is_neox_style", True)),
            settings=settings,
        )

    @cached_property
    def caller(self) -> Caller | None:
        """The language model's layer that made this call, if that is what made it."""
        caller = find_caller()
        return None if caller is None or caller.is_tower else caller

    def amend(self, settings: Mapping[str, Any] | None = None, **arguments: Any) -> None:
        """Leaves the caller's dict alone: it is usually the model's config."""
        if settings:
            arguments[self._key] = {"rope_type": "default", **self.spec.settings, **settings}
        self._arguments.update(arguments)
        self._args, self._kwargs = (), self._arguments

    def set_theta(self, theta: float) -> None:
        if "base" in self._arguments:
            self.amend(base=theta)
        else:
            self.amend({"rope_theta": theta})

    def set_share(self, share: float) -> None:
        """Has this much of each head turn."""
        if "rotary_dim" in self._arguments:
            self.amend(rotary_dim=self.spec.head_size, partial_rotary_factor=share)
        else:
            self.amend({_SHARE: share})

    def set_scaling(self, scaling: Mapping[str, Any]) -> None:
        """In place of any that there is. An empty one leaves the rope plain."""
        kept = {key: value for key, value in self.spec.settings.items() if key in _NOT_SCALING}
        self.amend(**{self._key: {"rope_type": "default", **kept, **scaling}})

    def set_rows(self, rows: Callable[[int], int], key: Any) -> None:
        """Gives each table `rows(stock's rows)`, and changes nothing else about the rope.

        `key` stands for that function in the cache's key.
        """
        self.amend({f"rope_shim_{self._target.patch_id}": key})
        self._resizing = Resizing(self.spec, rows)

        def note(rope: Any) -> None:
            if self._resizing and self._resizing.has_resized:
                self._target.acted(changes_keys=False, rope=rope)

        self.then(note)

    def acted(self, *, changes_keys: bool) -> None:
        self._target.acted(changes_keys=changes_keys)

    def set_gain(self, gain: float) -> None:
        """Has cos and sin multiplied by this, through whichever setting the release reads."""
        before, settings = gains.stock(self.spec), gains.settings_for(self.spec, gain)
        self.amend(settings)
        if not math.isclose(before, gain, rel_tol=1e-6):
            self.acted(changes_keys=True)

    def set_length(self, rows: int) -> None:
        """Adds rows to the table, with the frequencies of the others, which stay bit for bit.

        It stops at what this server can reach. For YaRN and dynamic NTK, the patch must also
        have called `lengthen_tables`.
        """
        spec = self.spec
        stock = int(spec.trained * spec.factor) if spec.kind == "yarn" else spec.max_position
        served = serving.served_length() or rows
        if spec.get("mrope_section"):
            served *= _ROOM_FOR_VIDEO
        if not 0 < stock < min(rows, served):
            return
        rows = min(rows, served + serving.draft_tokens())
        if spec.kind == "yarn" or spec.is_dynamic:  # their frequencies depend on a length
            self.amend({_ROWS: rows})
        else:
            self.amend(max_position=rows)
            self.acted(changes_keys=False)

    def then(self, finish: Callable[[Any], Any]) -> None:
        """Shows `finish` the rope, even a cached one. It may return another to take its place."""
        self._finishers.append(finish)

    def run(self) -> Any:
        with holding(_being_built, self.spec):
            with self._resizing or nullcontext():
                rope = self._original(*self._args, **self._kwargs)
            for finish in self._finishers:
                if (other := finish(rope)) is not None:
                    # Every layer of the model asks again, and must share this one table.
                    cache = cached_ropes()
                    cache.update({key: other for key, each in cache.items() if each is rope})
                    rope = other
        return rope


def on_get_rope(target: Target, amend: Callable[[Call], None]) -> None:
    said: set[str] = set()  # every layer asks

    @target.wrap("get_rope")
    def amended(original: Function, *args: Any, **kwargs: Any) -> Any:
        try:
            call = Call(target, original, args, kwargs)
            amend(call)
        except Exception as error:  # vLLM may well ignore the setting that we cannot read
            cause = f"{target.patch_id} cannot read a rope's settings: {describe(error)}"
        else:
            return call.run()
        rope = original(*args, **kwargs)
        if cause not in said:
            warn_or_refuse(cause, "vLLM builds that rope as it would without the patch")
            said.add(cause)
        return rope


def being_built() -> RopeSpec | None:
    """The rope now under construction, for a patch that uses `on_get_rope`."""
    return _being_built.get()


def lengthen_tables(target: Target, class_name: str, compute: Function | None = None) -> None:
    """Makes this class obey `set_length`. `compute(original, rope)` may build the first rows.

    It is done inside the constructor, because vendors' subclasses keep the table that they find.
    """

    @target.wrap(f"{class_name}._compute_cos_sin_cache")
    def with_more_rows(original: Function, rope: Any) -> Any:
        table, spec = compute(original, rope) if compute else original(rope), being_built()
        if spec is None or spec.get(_ROWS, 0) <= len(table):
            return table
        target.acted(changes_keys=False, rope=rope)
        if spec.is_dynamic:
            return extended(table, spec.get(_ROWS), scaling.dynamic_frequencies(spec))
        freqs = rope._compute_inv_freq(rope.scaling_factor)
        return extended(table, spec.get(_ROWS), freqs, rope.mscale)


def get_rope(
    head_size: int, max_position: int, parameters: dict[str, Any], *, neox: bool, dtype: Any
) -> Any:
    """Calls `get_rope` with settings spelled as transformers 5 spells `rope_parameters`."""
    settings = {"rope_type": "default", "rope_theta": 10000, **parameters}
    call = {"max_position": max_position, "is_neox_style": neox, "dtype": dtype}
    if features.get_rope_takes_width():
        call.update({"rotary_dim": head_size, _SHARE: settings.get(_SHARE, 1.0)})
    if features.get_rope_takes_rope_parameters():
        call.update(rope_parameters=settings)
    else:
        settings.pop(_SHARE, None)
        call.update(base=settings.pop("rope_theta"), rope_scaling=settings)
    return features.rotary_module().get_rope(head_size, **call)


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


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Lets a model's constructor tell its patch's `on_get_rope` what it did not pass on."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
