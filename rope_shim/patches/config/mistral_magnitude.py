"""Honours `apply_scale: false` in Mistral's `params.json`, which early releases pass over."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches.config._mistral_yarn import add_when_unscaled
from rope_shim.probing import Finding, in_vllm


def apply(target: Target) -> None:
    add_when_unscaled(target, {"attention_factor": 1.0})


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import configs, ropes
    from rope_shim.probing.reference.scaling import Spec

    rope = ropes.build(Spec(64, 2048, configs.mistral_yarn(ropes.YARN)))
    return ropes.measure(rope, ropes.YARN.but(attention_factor=1.0))
