"""Turns all of the rope's head in Ling 2.5's latent attention. The share is its other layers'."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target


def apply(target: Target) -> None:
    on_get_rope(target, _widen, Phase.MODEL)


def _widen(call: Call) -> None:
    is_narrow = call.spec.width < call.spec.head_size
    if is_narrow and call.caller and call.caller.is_one_of("BailingMoeV25MLAAttention"):
        call.set_share(1.0)
