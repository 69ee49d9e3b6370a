"""Gives Ling's attention the rotary width that its config sets.

The constructor takes the width from `rotary_dim` and then overwrites `partial_rotary_factor`
with it, so the patch fills in `rotary_dim` first.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable, in_vllm

SHARE = "partial_rotary_factor"


def apply(target: Target) -> None:
    reads_top_level = features.bailing_reads_top_level_width(target.module)

    @target.wrap("BailingAttention.__init__")
    def fill_in_width(original: Function, *args: Any, **kwargs: Any) -> None:
        config = arguments(original, *args, **kwargs)["config"]
        if getattr(config, "rotary_dim", None) is None:
            share = getattr(config, SHARE, None) or config.rope_parameters.get(SHARE) or 1
            head_size = config.head_dim or config.hidden_size // config.num_attention_heads
            config.rotary_dim = int(head_size * share)
            if share != (getattr(config, SHARE, 1) if reads_top_level else 1):
                target.acted(changes_keys=True)
        original(*args, **kwargs)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import constructors, ropes, testbed
    from rope_shim.probing.reference.scaling import Spec

    module = testbed.model_module("bailing_moe")
    if not hasattr(module, "BailingMoeV2ForCausalLM"):
        raise NotApplicable("this release has no Ling 2.0")
    spec = Spec(32, 256, {"rope_type": "default", "rope_theta": 600000, SHARE: 0.5})
    spellings: list[dict[str, float]] = [{SHARE: 0.5}]
    if not features.get_rope_takes_width():
        spellings.append({})  # as transformers 5 saves it: only in `rope_parameters`
    findings = []
    for top_level in spellings:
        config = SimpleNamespace(
            head_dim=32,
            hidden_size=64,
            num_attention_heads=2,
            num_key_value_heads=2,
            use_bias=False,
            use_qkv_bias=False,
            max_position_embeddings=256,
            rope_theta=spec.theta,
            rope_scaling=None,
            rope_parameters=dict(spec.settings),
            **top_level,
        )
        with private_cache():
            rope = constructors.rope_of(module, "BailingAttention", config)
        findings.append(ropes.measure(rope, spec))
    return ropes.worst(*findings)
