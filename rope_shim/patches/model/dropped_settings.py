"""Passes on the settings that these constructors leave out, where the census has shown that."""

from __future__ import annotations

from rope_shim.compat.callers import Caller
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import (
    ALL,
    GLOBAL,
    LOCAL,
    SHARE,
    THETA,
    Settings,
    scaling_of,
)

# By class, the model types for which it drops the scaling. OLMo 3 borrows OLMo 2's, and means to.
DROP_SCALING = {
    "DbrxAttention": ("dbrx",),
    "FalconAttention": ("falcon",),
    "GemmaAttention": ("gemma",),
    "Gemma2Attention": ("gemma2",),
    "GPTNeoXAttention": ("gpt_neox",),
    "GraniteMoeAttention": ("granitemoe", "granitemoeshared"),
    "MiniMaxM3Attention": ("minimax_m3_vl_text",),
    "MixtralAttention": ("mixtral",),
    "MuseSparkAttention": ("muse_spark_text",),
    "OlmoAttention": ("olmo",),
    "Olmo2Attention": ("olmo2",),
    "PersimmonAttention": ("persimmon",),
    "PhiAttention": ("phi",),
    "StablelmAttention": ("stablelm",),
    "Starcoder2Attention": ("starcoder2",),
    "Zamba2Attention": ("zamba2",),
}
_SCALINGS = ("linear", "dynamic", "yarn", "llama3", "longrope")


def apply(target: Target) -> None:
    on_get_rope(target, _restore, Phase.MODEL)


def _restore(call: Call) -> None:
    if not (caller := call.caller) or not caller.site:
        return
    if caller.is_one_of("MiMoV2Attention"):
        settings = _restore_mimos_own(call, caller)
    elif caller.is_one_of("OpenPanguSinkAttention"):  # it passes on nothing but its width
        settings = _parsed.read(caller.config).get(ALL) or {}
        if settings.get(THETA, call.spec.theta) != call.spec.theta:
            call.set_theta(settings[THETA])
    elif getattr(caller.config, "model_type", "") in DROP_SCALING.get(caller.site.__name__, ()):
        ropes = _parsed.read(caller.config)
        settings = ropes.get(ALL) or ropes.get(caller.layer_type or ALL) or {}
    else:
        return
    is_this_rope = settings.get(THETA, call.spec.theta) == call.spec.theta
    if is_this_rope and call.spec.kind == "default" and settings.get("rope_type") in _SCALINGS:
        call.set_scaling(scaling_of(settings))


def _restore_mimos_own(call: Call, caller: Caller) -> Settings:
    """It looks for theta and the width only where transformers 4 keeps them."""
    config, ropes = caller.config, _parsed.read(caller.config)
    is_sliding = (caller.values.get("sliding_window_size") or 0) > 0
    settings = ropes.get(LOCAL if is_sliding else GLOBAL) or ropes.get(ALL) or {}
    is_stated = getattr(config, "swa_rope_theta" if is_sliding else THETA, None)
    if not is_stated and settings.get(THETA, call.spec.theta) != call.spec.theta:
        call.set_theta(settings[THETA])
    share = None if hasattr(config, SHARE) else settings.get(SHARE)
    if share and int(share * call.spec.head_size) != call.spec.width:
        call.set_share(share)
    return settings
