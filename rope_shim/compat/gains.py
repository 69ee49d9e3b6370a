"""How each release works out the gain on cos and sin, and how to make it use another."""

from __future__ import annotations

import math
from typing import Any

from rope_shim.compat import features
from rope_shim.rotary import scaling
from rope_shim.rotary.spec import RopeSpec

_LONGROPE_GAINS = ("short_mscale", "long_mscale")


def stock(spec: RopeSpec) -> float:
    """What unpatched vLLM gives YaRN, DeepSeek's YaRN or LongRoPE."""
    rotary = features.rotary_module()
    if spec.kind == "longrope":
        usual = scaling.longrope_gain(spec.max_position / spec.trained, spec.trained)
        return float(spec.get("short_mscale", spec.get("long_mscale", usual)))
    multiplier: float = spec.get("attn_factor", 1)
    if spec.kind == "deepseek_yarn":
        over, under = spec.get("mscale", 1), spec.get("mscale_all_dim", 0)
        return (
            multiplier
            * scaling.yarn_gain(spec.factor, over)
            / scaling.yarn_gain(spec.factor, under)
        )
    if features.yarn_takes_attention_factor(rotary):
        return scaling.configured_gain(spec)
    heeds_switch = features.yarn_takes_scaling_switch(rotary) and not spec.get("mrope_section")
    if heeds_switch and not spec.get("apply_yarn_scaling", True):
        return multiplier
    return multiplier * scaling.yarn_gain(spec.factor)


def settings_for(spec: RopeSpec, gain: float) -> dict[str, Any]:
    if spec.kind == "longrope":
        return {name: spec.get(name, gain) for name in _LONGROPE_GAINS}
    if spec.kind == "deepseek_yarn":
        # The one setting that every release reads. The model's softmax scale, which comes from
        # the config's own `mscale_all_dim`, is not affected.
        mscale = (gain - 1) / (0.1 * math.log(spec.factor))
        return {"mscale": mscale, "mscale_all_dim": 0, "attn_factor": 1}
    if features.yarn_takes_attention_factor(features.rotary_module()):
        return {"attention_factor": gain}
    # Only where the config has the key: vllm-ascend's subclass may not take it.
    switch = {} if spec.get("apply_yarn_scaling", True) else {"apply_yarn_scaling": True}
    # This release ignores `attention_factor`, which tells a later reader that the gain is settled.
    multiplier = gain / scaling.yarn_gain(spec.factor)
    return {"attn_factor": multiplier, "attention_factor": gain, **switch}
