"""Gives latent attention the softmax scale that `mscale_all_dim` sets."""

from __future__ import annotations

import sys
from typing import Any

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.rotary.scaling import yarn_gain

WEIGHT = "mscale_all_dim"
SITES = ("MiniCPM3Attention", "HYV4MLAAttention")
_DUE = "_due_scaling"


class _Pinned:
    """A layer's `scaling`: what is due, where that is known, whatever its constructor multiplies.

    It hands that to its attention after it has built the rope, and a fork may mend it in between.
    """

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        if layer is None or "scaling" not in vars(layer):
            raise AttributeError("scaling")
        return vars(layer).get(_DUE, vars(layer)["scaling"])

    def __set__(self, layer: Any, value: float) -> None:
        vars(layer)["scaling"] = value


def apply(target: Target) -> None:
    on_get_rope(target, _scale, Phase.MODEL)


def _scale(call: Call) -> None:
    spec = call.spec
    if spec.kind != "yarn" or not spec.get(WEIGHT) or spec.factor <= 1:
        return
    caller = call.caller
    if not (caller and caller.site and caller.is_one_of(*SITES)):
        return
    gain, layer = yarn_gain(spec.factor, spec.get(WEIGHT)) ** 2, caller.layer
    if layer.scaling != (due := gain * layer.qk_head_dim**-0.5):
        if "scaling" not in vars(caller.site):
            home = call.target.in_module(sys.modules[caller.home])
            home.add(f"{caller.site.__name__}.scaling", _Pinned())
        vars(layer)[_DUE] = due
        what = f"softmax scale from {due / gain:.4g} to {due:.4g}"
        call.target.acted(changes_keys=True, what=what, values=due)
