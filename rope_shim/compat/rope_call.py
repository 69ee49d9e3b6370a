"""One call to vLLM's `get_rope`, whichever of its signatures this release has."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch

from rope_shim.compat import gains
from rope_shim.compat.callers import Caller, find_caller
from rope_shim.core.swaps import Target
from rope_shim.rotary.spec import RopeSpec

_SHARE = "partial_rotary_factor"
_NOT_SCALING = ("rope_theta", _SHARE, "rope_dim", "mrope_section", "mrope_interleaved")
_OURS = "rope_shim_"  # begins a setting that only tells ropes apart in vLLM's cache
_WITH_GAIN = ("yarn", "deepseek_yarn", "longrope")
# The figures in `Call.effect` stand for these.
_SUMMED_UP = (
    *("rope_theta", _SHARE, "rope_dim", "type", "attention_factor", "attn_factor", "mscale"),
    *("mscale_all_dim", "apply_yarn_scaling", "short_mscale", "long_mscale"),
)
_DEFAULTS = {"rope_type": "default", "truncate": True, "beta_fast": 32, "beta_slow": 1}


class Call:
    """What one patch is shown. What it amends becomes part of the key of vLLM's cache."""

    def __init__(self, target: Target, arguments: Mapping[str, Any]) -> None:
        self.target, self.arguments = target, dict(arguments)
        self.rows: Callable[[int], int] | None = None
        self.finishers: list[Callable[[Any], Any]] = []
        self.is_only_told_apart = True
        self._key = "rope_parameters" if "rope_parameters" in arguments else "rope_scaling"

    @property
    def spec(self) -> RopeSpec:
        """Before 0.13 the base or the width is an argument, and not one of the settings."""
        given = self.arguments.get
        settings, head_size = given(self._key) or {}, given("head_size", 0)
        if "rotary_dim" in self.arguments:
            width = int(self.arguments["rotary_dim"] * min(given(_SHARE, 1), 1))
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

    @property
    def bytes_per_row(self) -> int:
        dtype = self.arguments.get("dtype") or torch.get_default_dtype()
        return self.spec.width * int(torch.finfo(dtype).bits) // 8

    def amend(self, settings: Mapping[str, Any] | None = None, **arguments: Any) -> None:
        """Leaves the caller's dict alone: it is usually the model's config."""
        if settings:
            arguments[self._key] = {"rope_type": "default", **self.spec.settings, **settings}
        self.arguments.update(arguments)
        self.is_only_told_apart = False

    def tell_apart(self, key: Any) -> None:
        """Keeps vLLM from handing this rope to a model for which `key` is different."""
        settings = {"rope_type": "default", **self.spec.settings, _OURS + self.target.patch_id: key}
        self.arguments[self._key] = settings

    def set_theta(self, theta: float) -> None:
        if "base" in self.arguments:
            self.amend(base=theta)
        else:
            self.amend({"rope_theta": theta})

    def set_share(self, share: float) -> None:
        """Has this much of each head turn."""
        if "rotary_dim" in self.arguments:
            self.amend(rotary_dim=self.spec.head_size, partial_rotary_factor=share)
        else:
            self.amend({_SHARE: share})

    def set_scaling(self, scaling: Mapping[str, Any]) -> None:
        """In place of any that there is. An empty one leaves the rope plain."""
        kept = {key: value for key, value in self.spec.settings.items() if key in _NOT_SCALING}
        self.amend(**{self._key: {"rope_type": "default", **kept, **scaling}})

    def set_gain(self, gain: float) -> None:
        """Has cos and sin multiplied by this, through whichever setting the release reads."""
        if not math.isclose(gains.stock(self.spec), gain, rel_tol=1e-6):
            self.amend(gains.settings_for(self.spec, gain))

    def set_rows(self, rows: Callable[[int], int], key: Any) -> None:
        """Gives each table `rows(stock's rows)`, and changes nothing else about the rope.

        `key` stands for that function in the cache's key.
        """
        if any(rows(each) != each for each in self.table_lengths()):
            self.tell_apart(key)
            self.rows = rows

    def then(self, finish: Callable[[Any], Any]) -> None:
        """Shows `finish` the rope, even a cached one. It may return another to take its place."""
        self.finishers.append(finish)

    def acted(self, *, changes_keys: bool, what: str = "") -> None:
        """Only for a change that shows in neither the arguments nor the rope that comes back."""
        self.target.acted(changes_keys=changes_keys, what=what)

    def table_lengths(self) -> set[int]:
        """The lengths that some release gives the table of such a rope."""
        spec = self.spec
        if spec.kind == "longrope":  # it finds its long table by the length of the short one
            return {spec.max_position} - {spec.trained}
        is_scaled = spec.kind.endswith(("yarn", "linear", "dynamic", "llama_scaling"))
        factor = spec.get("factor", 1) if is_scaled else 1
        if isinstance(factor, list):  # LoRA's, whose tables lie end to end
            return set()
        room = self.arguments.get("mrope_positions_factor", 4) if spec.get("mrope_section") else 1
        return {
            math.ceil(length * for_video * scale)
            for length in (spec.max_position, spec.trained)
            for for_video in (1, room)
            for scale in (1, factor)
            if length > spec.width // 2  # or it may be a count of pairs
        }

    def effect(self) -> dict[str, Any]:
        """Equal for two calls whose ropes turn a key alike."""
        spec = self.spec
        effect = {
            key: value
            for key, value in spec.settings.items()
            if not (key in _SUMMED_UP or key.startswith(_OURS))
            and value not in (None, _DEFAULTS.get(key))
        }
        effect.update(rope_theta=float(spec.theta), width=spec.width, head=spec.head_size)
        effect.update(pairing="halves" if spec.neox else "neighbours")
        if spec.kind in ("dynamic", "longrope"):
            effect.update(length=spec.max_position)
        if spec.kind in _WITH_GAIN:
            with suppress(TypeError, ArithmeticError):  # vLLM will say what it makes of that
                effect.update(magnitude=round(gains.stock(spec), 6))
        return effect
