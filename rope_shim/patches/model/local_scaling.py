"""Takes the scaling off Gemma 3n's sliding layers, which have a base of their own."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import LOCAL, scaling_of


def apply(target: Target) -> None:
    on_get_rope(target, _unscale, Phase.MODEL)


def _unscale(call: Call) -> None:
    if call.spec.kind == "default" or not call.caller or call.caller.layer_type != LOCAL:
        return
    if not call.caller.is_one_of("Gemma3nAttention"):
        return
    config = call.caller.config
    if getattr(config, "rope_local_base_freq", None) and not scaling_of(
        _parsed.read(config)[LOCAL]
    ):
        call.set_scaling({})
