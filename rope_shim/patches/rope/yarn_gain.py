"""Makes YaRN's magnitude follow `attention_factor`, or `mscale` with `mscale_all_dim`."""

from __future__ import annotations

from rope_shim.compat import features
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.rotary import scaling


def apply(target: Target) -> None:
    if features.yarn_takes_attention_factor(target.module):
        raise StandDown("this build's YaRN already takes `attention_factor`")
    on_get_rope(target, _amend, Phase.MATHS)


def _amend(call: Call) -> None:
    spec = call.spec
    if spec.kind != "yarn":
        return
    if spec.get("attention_factor") is not None:
        call.set_gain(scaling.configured_gain(spec))
    # With `apply_yarn_scaling` off, the config has said in vLLM's own words what it wants.
    elif spec.get("mscale") and spec.get("mscale_all_dim") and spec.get("apply_yarn_scaling", True):
        call.set_gain(scaling.configured_gain(spec) * spec.get("attn_factor", 1))
