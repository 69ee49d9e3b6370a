"""Gives latent attention the softmax scale that `mscale_all_dim` sets."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.probing import Finding, in_vllm
from rope_shim.rotary.scaling import yarn_gain

WEIGHT = "mscale_all_dim"


def apply(target: Target) -> None:
    on_get_rope(target, _scale)


def _scale(call: Call) -> None:
    spec = call.spec
    if spec.kind != "yarn" or not spec.get(WEIGHT) or spec.factor <= 1:
        return
    caller = call.caller
    if not (caller and caller.is_vllms_own) or caller.reads(WEIGHT):
        return
    layer = caller.layer
    # The constructor hands `scaling` to its attention after it has built the rope.
    if (
        hasattr(layer, "qk_rope_head_dim")
        and hasattr(layer, "scaling")
        and not hasattr(layer, "attn")
    ):
        layer.scaling *= yarn_gain(spec.factor, spec.get(WEIGHT)) ** 2
        call.acted(changes_keys=True)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import layers, ropes

    spec = ropes.DEEPSEEK.but(rope_type="yarn")
    layer = layers.latent("minicpm3", "MiniCPM3Attention", spec)
    want = layer.qk_head_dim**-0.5 * reference.yarn_gain(spec.factor) ** 2
    return Finding.measured(abs(layer.scaling / want - 1))
