"""The probes of the `model.` patches."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features, plugins
from rope_shim.compat.signatures import mentions
from rope_shim.harness import models, vendors
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm, reference
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference.scaling import Spec


@in_vllm()
def dropped_settings() -> Finding:
    spec = ropes.YARN.but(rope_theta=5e6)
    if not features.get_rope_takes_rope_parameters():
        settings = layers.config(spec, model_type="starcoder2", use_bias=False, sliding_window=None)
        return ropes.measure(
            layers.build("starcoder2", "Starcoder2Attention", settings).rotary_emb, spec
        )
    if models.has_model("dbrx"):
        attention = SimpleNamespace(kv_n_heads=1, clip_qkv=8, rope_theta=spec.theta)
        settings = layers.config(
            spec, model_type="dbrx", d_model=64, n_heads=1, max_seq_len=2048, attn_config=attention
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


@in_vllm()
def rope_interleave() -> Finding:
    vendors.leave_to(plugins.ASCEND)  # its latent attention always pairs neighbours
    spec = Spec(64, 2048, {**ropes.DEEPSEEK.settings, "rope_type": "yarn"})
    layer = layers.latent("deepseek_v2", "DeepseekV2Attention", spec, rope_interleave=False)
    return ropes.measure(layer.rotary_emb, spec)


@in_vllm()
def softmax_scale() -> Finding:
    spec = ropes.DEEPSEEK.but(rope_type="yarn")
    layer = layers.latent("minicpm3", "MiniCPM3Attention", spec)
    want = layer.qk_head_dim**-0.5 * reference.yarn_gain(spec.factor) ** 2
    return Finding.measured(abs(layer.scaling / want - 1))


@in_vllm()
def indexer_pairing() -> Finding:
    module = models.model_module("deepseek_v2")
    if not hasattr(module, "Indexer"):
        raise NotApplicable("this release has no sparse indexer")
    if mentions(module.DeepseekV2MLAAttention.__init__, "indexer_rope_emb"):
        raise NotApplicable("this release gives the indexer a rope of its own")
    spec = Spec(64, 2048)
    layer = layers.latent("deepseek_v2", "DeepseekV2MLAAttention", spec, index_topk=16)
    rope = layer.indexer(None, None, None, layer.rotary_emb)
    return ropes.measure(rope, spec)


@in_vllm()
def window_yarn() -> Finding:
    table = layers.deepseek_v4_rope(ropes.YARN, compress_ratio=1).cos_sin_cache
    angles = 127 * reference.frequencies(64, ropes.YARN.theta)  # across the window
    return Finding.measured(reference.relative_error(table[127, 32:], angles.sin()), 1e-3)


@in_vllm()
def layer_settings() -> Finding:
    with defect_if_raises(KeyError, TypeError):
        built = layers.olmo3_ropes(ropes.YARN)
    return ropes.worst(*(ropes.measure(rope, spec) for rope, spec in built))


@in_vllm()
def local_scaling() -> Finding:
    if features.transformers_has_rope_parameters():
        raise NotApplicable("transformers 5 gives each layer type its own settings")
    more = {
        "rope_local_base_freq": 10000,
        "layer_types": ["sliding_attention"] * 2,
        "sliding_window": 16,
    }
    config = layers.config(ropes.YARN, attention_bias=False, num_kv_shared_layers=0, **more)
    return ropes.measure(
        layers.build("gemma3n", "Gemma3nAttention", config).rotary_emb, Spec(64, 2048)
    )
