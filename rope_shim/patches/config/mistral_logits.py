"""Keeps YaRN's magnitude off Mistral Large 3's logits, where the parser and the model disagree."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches.config._mistral_yarn import add_when_unscaled
from rope_shim.probing import Finding, in_vllm


def apply(target: Target) -> None:
    add_when_unscaled(target, {"apply_yarn_scaling": False})


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import configs, layers, ropes, testbed
    from rope_shim.probing.reference.scaling import Spec

    testbed.model_module("mistral_large_3")
    spec = Spec(64, 2048, configs.mistral_yarn(ropes.YARN))
    layer = layers.latent("deepseek_v2", "DeepseekV2Attention", spec)
    return Finding.measured(abs(layer.scaling * layer.qk_head_dim**0.5 - 1))
