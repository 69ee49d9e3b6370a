"""Passes on the settings that a layer's constructor never looks at.

A constructor that reads a setting and then leaves it out has its reasons, and is left alone.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.callers import Caller
from rope_shim.compat.get_rope import Call, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import ALL, NEW, OLD, SHARE, THETA, scaling_of
from rope_shim.probing import Finding, in_vllm

_SCALINGS = ("linear", "dynamic", "yarn", "llama3", "longrope")


def apply(target: Target) -> None:
    on_get_rope(target, _restore)


def _restore(call: Call) -> None:
    caller, before = call.caller, call.spec
    if not (caller and caller.is_vllms_own) or caller.reads(OLD, NEW, "rotary_kwargs"):
        return
    ropes = _parsed.read(caller.config)
    settings = ropes.get(ALL) or ropes.get(caller.layer_type or ALL) or {}
    if THETA in settings and _fell_back(caller, before.theta):
        call.set_theta(settings[THETA])
    if SHARE in settings and caller.reads(SHARE) and not hasattr(caller.config, SHARE):
        call.set_share(settings[SHARE])
    is_this_rope = settings.get(THETA, before.theta) == call.spec.theta
    if is_this_rope and before.kind == "default" and settings.get("rope_type") in _SCALINGS:
        call.set_scaling(scaling_of(settings))
    after = call.spec
    if (after.theta, after.width, after.kind) != (before.theta, before.width, before.kind):
        call.acted(changes_keys=True)


def _fell_back(caller: Caller, theta: float) -> bool:
    """Whether the layer asked for a theta where transformers 5 no longer keeps it."""
    names = (name for name, value in vars(caller.config).items() if value and "theta" in name)
    return caller.reads(THETA) and caller.reads(theta) and not caller.reads(*names)


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import layers, ropes, testbed

    spec = ropes.YARN.but(rope_theta=5e6)
    if not features.get_rope_takes_rope_parameters():
        settings = layers.config(spec, use_bias=False, sliding_window=None)
        return ropes.measure(
            layers.build("starcoder2", "Starcoder2Attention", settings).rotary_emb, spec
        )
    if testbed.has_model("dbrx"):
        attention = SimpleNamespace(kv_n_heads=1, clip_qkv=8, rope_theta=spec.theta)
        settings = layers.config(
            spec, d_model=64, n_heads=1, max_seq_len=2048, attn_config=attention
        )
        return ropes.measure(layers.build("dbrx", "DbrxAttention", settings).rotary_emb, spec)
    more: dict[str, Any] = {
        "hybrid_layer_pattern": [0],
        "moe_layer_freq": [0],
        "attention_bias": False,
    }
    more.update(intermediate_size=8, hidden_act="silu", layernorm_epsilon=1e-5)
    settings = layers.config(spec, **more)
    whole = SimpleNamespace(
        model_config=SimpleNamespace(hf_text_config=settings), quant_config=None
    )
    whole.cache_config = SimpleNamespace(sliding_window=None)
    block = layers.build("mimo_v2", "MiMoV2FlashDecoderLayer", settings, vllm_config=whole)
    return ropes.measure(block.self_attn.rotary_emb, spec)
