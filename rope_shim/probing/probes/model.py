"""The probes of the `model.` patches."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features, plugins
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import mentions
from rope_shim.core.packages import locate
from rope_shim.harness import models, vendors, world
from rope_shim.harness.stubs import replaced
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm, reference
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference import scaling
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


@in_vllm()
def lost_argument() -> Finding:
    import transformers

    spec = Spec(64, 2048, {"rope_theta": 5e5})
    # Its module names a config class that only transformers 5 has.
    named = replaced(transformers, "Jais2Config", getattr(transformers, "Jais2Config", object))
    with named, defect_if_raises(TypeError):
        layer = layers.build("jais2", "Jais2Attention", layers.config(spec))
    return ropes.measure(layer.rotary_emb, spec)


@in_vllm()
def global_layers() -> Finding:
    types = ["full_attention", "sliding_attention"]
    more = {"sliding_window": 16, "sliding_window_pattern": "GL", "interleaved_sliding_window": 16}
    config = layers.config(Spec(64, 2048), layer_types=types, **more)
    layer = layers.build("exaone4", "Exaone4Attention", config)
    if not hasattr(layer, "apply_all_layers") or not mentions(type(layer).__init__, "layer_types"):
        raise NotApplicable("this release tells its layers apart in another way")
    turns = bool(layer.sliding_window or layer.apply_all_layers)
    return Finding.check(not turns, f"a global layer is {'' if turns else 'not '}rotated")


@in_vllm()
def latent_width() -> Finding:
    spec, name = Spec(64, 2048, neox=False), "BailingMoeV25MLAAttention"
    layer = layers.latent("bailing_moe_linear", name, spec, partial_rotary_factor=0.5)
    return ropes.measure(layer.rotary_emb, spec)


@in_vllm()
def nomic_scaling() -> Finding:
    if not hasattr(models.model_module("bert"), "NomicBertEmbeddingModel"):
        raise NotApplicable("this release does not build Nomic BERT here")
    spec, config = Spec(64, 2048), layers.config(model_type="nomic_bert")
    findings = []
    for factor in (2, None):
        with defect_if_raises(TypeError):
            rope = layers.Attention(config, spec.but(rope_type="dynamic", factor=factor)).rotary_emb
        findings.append(ropes.measure(rope, spec))
    return ropes.worst(*findings)


@in_vllm()
def tower_width() -> Finding:
    spec = Spec(64, 2048, {"partial_rotary_factor": 0.5})
    with layers.importable("transformers.models.glmasr"):
        layer = layers.build("glmasr", "GlmAsrEncoderAttention", layers.config(spec))
    if hasattr(layer, "rotary_dim"):
        raise NotApplicable("this release's tower narrows its heads itself")
    if world.device().type == "cpu":  # a CUDA build that finds no GPU would still take its kernel
        layer.apply_rotary_emb._forward_method = layer.apply_rotary_emb.forward_native
    positions, query = world.spread_positions(2048, 8), world.noise(8, 1, 64)
    angles = (positions.cpu()[:, None] * reference.frequencies(32, 10000)).to(query)
    with defect_if_raises(RuntimeError):
        got = layer.apply_rotary_emb(query[None], angles.cos(), angles.sin())[0]
    return Finding.measured(
        reference.relative_error(got, scaling.rotate(spec, query, positions, 1))
    )


@in_vllm()
def width_twice() -> Finding:
    spec = Spec(64, 2048)
    config = layers.config(spec, partial_rotary_factor=0.5, model_type="apertus")
    if not features.get_rope_takes_width():
        raise NotApplicable("this release's `get_rope` takes no width")
    rope = layers.build("apertus", "ApertusAttention", config).rotary_emb
    return ropes.measure(rope, spec.but(partial_rotary_factor=0.5))


@in_vllm()
def config_subscript() -> Finding:
    spec = Spec(64, 2048)
    config = layers.config(spec, layer_types=["sliding_attention"], sliding_window=16)
    with defect_if_raises(TypeError):
        layer = layers.build("afmoe", "AfmoeAttention", config, layer_idx=0)
    return ropes.measure(layer.rotary_emb, spec)


@in_vllm()
def float_width() -> Finding:
    """By Bamba's text, since its module needs kernels to be imported."""
    found = locate("vllm.model_executor.models.bamba")
    if not (found and "= self.head_dim * config.partial" in found.read_text()):
        raise NotApplicable("this release's Bamba does not work out such a width")
    with private_cache():
        rope = features.rotary_module().get_rope(64, 64 * 0.5, 2048, 10000)
    with defect_if_raises(TypeError):
        models.turn(rope, world.spread_positions(2048, 2), world.noise(2, 1, 64))
    return ropes.measure(rope, Spec(64, 2048, {"partial_rotary_factor": 0.5}))
