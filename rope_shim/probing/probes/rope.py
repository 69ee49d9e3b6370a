"""The probes of the `rope.` patches."""

from __future__ import annotations

import importlib
from unittest import mock

import torch

from rope_shim.compat import features
from rope_shim.compat.get_rope import cached_ropes, private_cache
from rope_shim.compat.serving import current_config
from rope_shim.devices.vllm_kernel import VllmKernel
from rope_shim.harness import configs, models, stubs, world
from rope_shim.harness.stubs import replaced
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm, reference
from rope_shim.probing.finding import RIGHT
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

SHARE = "partial_rotary_factor"


@in_vllm()
def served_length() -> Finding:
    findings = []
    for spec in (Spec(32, 128), ropes.YARN):
        length = 5 * spec.max_position
        with ropes.serving(length):
            rope = layers.Attention(layers.config(), spec).rotary_emb
        findings.append(ropes.measure_to(length, rope, spec))
    return ropes.worst(*findings)


@in_vllm()
def table_size() -> Finding:

    spec, served = Spec(64, 2**19), 2**13
    parsed = configs.parse(
        {**configs.LLAMA, "max_position_embeddings": 2**19}, max_model_len=served
    )
    with replaced(current_config(), "model_config", parsed):
        rope = ropes.build(spec)
    if not served <= (rows := len(rope.cos_sin_cache)) <= 1.1 * served:
        return Finding.check(False, f"{rows:,} rows to serve {served:,} tokens")
    return ropes.measure(rope, spec, served)


@in_vllm()
def yarn_truncate() -> Finding:
    spec = ropes.YARN.but(truncate=False)
    return ropes.measure(ropes.build(spec), spec)


@in_vllm()
def yarn_gain() -> Finding:
    specs = (
        ropes.YARN.but(mscale=1.0, mscale_all_dim=1.0),
        ropes.YARN.but(attention_factor=0.9),
    )
    return ropes.worst(*(ropes.measure(ropes.build(spec), spec) for spec in specs))


@in_vllm()
def yarn_attn_factor() -> Finding:
    cancelling = ropes.YARN.but(attn_factor=1 / reference.yarn_gain(ropes.YARN.factor))
    return ropes.measure(ropes.build(cancelling), ropes.YARN.but(attention_factor=1.0))


@in_vllm()
def yarn_deepseek() -> Finding:
    specs = (
        ropes.DEEPSEEK.but(truncate=False),
        ropes.DEEPSEEK.but(attention_factor=0.9),
    )
    with stubs.off_cuda("arange"):
        built = [ropes.build(spec) for spec in specs]
    return ropes.worst(*map(ropes.measure, built, specs))


@in_vllm()
def yarn_gpt_oss() -> Finding:
    # Whether `get_rope` then honours a setting is for other patches, so this reads its cache key.
    more = {"truncate": False, "attention_factor": 0.9}
    with private_cache():
        layers.gpt_oss_rope(**more)
        (key,) = cached_ropes()
    received = dict(next(part for part in key if isinstance(part, tuple)))
    if missing := [name for name, value in more.items() if received.get(name) != value]:
        return Finding.check(False, f"the model leaves out {' and '.join(missing)}")
    return Finding.check(True, "the config's settings reach get_rope")


@in_vllm()
def longrope_gain() -> Finding:
    short = ropes.LONGROPE.trained
    specs = ropes.LONGROPE.but(attention_factor=1.0), ropes.LONGROPE.but(factor=16.0)
    with ropes.serving(short):
        built = [ropes.build(spec) for spec in specs]
    return ropes.worst(*(ropes.measure(*pair, short) for pair in zip(built, specs)))


def longrope_batch_leak() -> Finding:
    with world.vllm_context() as config:
        if features.longrope_chooses_one_table(features.rotary_module()):
            raise NotApplicable("this release chooses one table when it starts")
        ropes.require_vllms_longrope()
        rope, edge = ropes.build(ropes.LONGROPE), ropes.LONGROPE.trained
        batches = (
            [range(5, 9), range(edge + 9, edge + 10)],
            [range(edge - 1, edge), range(edge, edge + 1)],
            [range(edge + 1), range(edge)],
        )
        return Finding.measured(max(ropes.batch_error(rope, config, each) for each in batches))


@in_vllm()
def longrope_fixed_table() -> Finding:
    if not features.longrope_chooses_one_table(features.rotary_module()):
        ropes.require_vllms_longrope()
    spec, errors = ropes.LONGROPE, []
    for length in (spec.trained, spec.max_position):
        with ropes.serving(length):
            rope = ropes.build(spec)
        errors.append(ropes.error(rope, spec, torch.arange(8, 24), length))
    return Finding.measured(max(errors))


@in_vllm()
def dynamic_table() -> Finding:
    if not features.dynamic_ntk_takes_trained_length(features.rotary_module()):
        raise NotApplicable("this release builds dynamic NTK for the longest context")
    spec = Spec(32, 128, {"rope_type": "dynamic", "factor": 2.0})
    document = {**configs.QWEN3, "max_position_embeddings": 128, "rope_scaling": spec.settings}
    admitted, rope = configs.parse(document).max_model_len, ropes.build(spec)
    if (found := ropes.measure_to(admitted, rope, spec)).outcome != RIGHT:
        return found
    below = spec.but(max_trained_positions=160)
    return ropes.worst(found, ropes.measure(ropes.build(below), below))


@in_vllm()
def short_table() -> Finding:
    ropes.rope_class("NTKScalingRotaryEmbedding")
    admitted = [(Spec(32, 128, {"rope_type": "ntk", "factor": 4.0}), 512)]
    if features.yarn_admits_max_position(features.rotary_module()):
        admitted.append((ropes.YARN.but(factor=2.0), ropes.YARN.max_position))
    findings = []
    for spec, length in admitted:
        rope = ropes.build(spec)
        findings.append(ropes.measure_to(length, rope, spec))
    return ropes.worst(*findings)


@in_vllm()
def proportional_factor() -> Finding:
    ropes.rope_class("Gemma4RotaryEmbedding")
    spec = Spec(32, 128, {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0})
    return ropes.measure(ropes.build(spec), spec)


@in_vllm()
def bailing_width() -> Finding:
    module = models.model_module("bailing_moe")
    if not hasattr(module, "BailingMoeV2ForCausalLM"):
        raise NotApplicable("this release has no Ling 2.0")
    spec = Spec(32, 256, {"rope_type": "default", "rope_theta": 600000, SHARE: 0.5})
    spellings: list[dict[str, float]] = [{SHARE: 0.5}]
    if not features.get_rope_takes_width():
        spellings.append({})  # as transformers 5 saves it: only in `rope_parameters`
    given = (layers.config(spec, use_bias=False, use_qkv_bias=False, **top) for top in spellings)
    built = [layers.build("bailing_moe", "BailingAttention", config) for config in given]
    return ropes.worst(*(ropes.measure(layer.rotary_emb, spec) for layer in built))


def glm_width() -> Finding:
    spec = Spec(32, 256, {SHARE: 0.5}, neox=False)
    with world.vllm_context() as vllm_config, private_cache():
        if features.get_rope_takes_rope_parameters():
            raise NotApplicable("this release sets GLM's width through its config")
        glm = models.model_module("glm")
        built = [layers.llama_variant(glm.GlmForCausalLM, vllm_config, spec.head_size)]
        if models.has_model("glm4"):
            config = layers.config(Spec(32, 256))
            built.append(layers.build("glm4", "Glm4Attention", config, max_position=256).rotary_emb)
        if narrow := [rope.rotary_dim for rope in built if rope.rotary_dim != spec.width]:
            return Finding.check(False, f"{narrow[0]} dimensions turn, not {spec.width}")
        return ropes.worst(*(ropes.measure(rope, spec) for rope in built))


def shared_instance() -> Finding:
    present = [models.model_module(name) for name in ("glm", "ernie45") if models.has_model(name)]
    names = ("GlmForCausalLM", "Ernie4_5ForCausalLM", "Ernie4_5_ForCausalLM")
    classes = [
        getattr(module, name) for module in present for name in names if name in vars(module)
    ]
    if not classes:
        raise NotApplicable("this release has neither GLM's nor ERNIE's own class")
    with world.vllm_context() as vllm_config, private_cache():
        others = [
            models.get_rope(
                32, 256, {"partial_rotary_factor": share}, neox=True, dtype=torch.float32
            )
            for share in (1, 0.5)
        ]
        for model_class in classes:
            layers.llama_variant(model_class, vllm_config, 32)
    if others[0].rotary_dim != others[0].head_size:
        raise NotApplicable("this release changes the width too; see rope.glm-width")
    if all(rope.is_neox_style for rope in others):
        return Finding.check(True, "another model's rope is left alone")
    return Finding.check(False, "another model's rope has been switched to interleaved pairs")


@in_vllm()
def llama4_vision() -> Finding:
    side, head = 4, 16
    rope_class = ropes.rope_class("Llama4VisionRotaryEmbedding")
    rope = rope_class(head, head // 2, side * side, 10000, False, torch.complex64)
    query = world.noise(1, side * side + 1, 1, head)
    # Half of each head turns by the patch's column and half by its row. The class token is last.
    patch = torch.arange(side * side)
    where = torch.nn.functional.pad(torch.stack((patch % side, patch // side)) + 1, (0, 1))
    freqs = reference.frequencies(head // 2, 10000).repeat(2)
    axes = [0] * (head // 4) + [1] * (head // 4)
    want = reference.rotate(query, where, freqs, head, neox=False, axes=axes)
    # On Gaudi it has a table that only the vendor's own method can read.
    own = (getattr(rope, n) for n in ("forward_oot", "forward_hpu") if n in vars(type(rope)))
    turn = next(own, rope)
    return Finding.measured(reference.relative_error(turn(query.clone(), query.clone())[0], want))


@in_vllm()
def deepseek_device() -> Finding:
    from vllm.platforms import current_platform

    spec = ropes.DEEPSEEK
    stock_class = ropes.rope_class("DeepseekScalingRotaryEmbedding")
    with defect_if_raises(AssertionError, RuntimeError):
        rope = ropes.build(spec)
        with replaced(current_platform, "device_type", "tpu"):
            stock_class._compute_cos_sin_cache(rope)
    return ropes.measure(rope, spec)


@in_vllm()
def cpu_kernel() -> Finding:
    if world.device().type != "cpu":
        raise NotApplicable("this server does not run on the CPU")
    ops, spec = importlib.import_module("vllm._custom_ops"), Spec(64, 256, neox=False)
    positions, table = world.spread_positions(256, 8), ropes.build(spec).cos_sin_cache
    # As latent attention passes them: the tail of each head, and of the latent.
    query, key = world.noise(8, 2, 192)[..., 128:], world.noise(8, 576)[:, 512:].unsqueeze(1)
    if not VllmKernel().covers(query.device, (query.dtype, 64, 64, False)):
        with replaced(torch.ops._C, "rotary_embedding", kernel := mock.Mock()):
            ops.rotary_embedding(positions, query, key, 64, table, False)
        rank = kernel.call_args.args[1].ndim
        return Finding.check(rank == 2, f"a kernel, which this build lacks, gets {rank} dimensions")
    wanted = [scaling.rotate(spec, each, positions, 256) for each in (query, key)]
    ops.rotary_embedding(positions, query, key, 64, table, False)
    return Finding.measured(max(map(reference.relative_error, (query, key), wanted)))


def deepseek_length() -> Finding:
    scaled = {**ropes.DEEPSEEK.settings, "rope_theta": 10000}
    document = {**configs.LLAMA, "max_position_embeddings": 2048, "rope_scaling": scaled}
    admitted = configs.parse(document).max_model_len
    return Finding.check(admitted == 2048, f"it admits {admitted:,} tokens, of 2,048")


@in_vllm()
def backend_batch_leak() -> Finding:
    base = models.model_module("transformers.base").Base
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    dynamic = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    sizes = {"hidden_size": 64, "num_attention_heads": 1, "max_position_embeddings": 64}
    rope = LlamaRotaryEmbedding(LlamaConfig(**sizes, rope_scaling=dynamic))
    base.init_parameters(mock.Mock(), rope)
    positions = torch.cat([torch.arange(40), torch.arange(150)]).to(world.device())
    cos, _ = rope(world.noise(1), positions[None])
    want = (torch.arange(40, device="cpu")[:, None] * reference.frequencies(64, 10000)).cos()
    return Finding.measured(reference.relative_error(cos[0, :40, :32], want))


@in_vllm()
def backend_precision() -> Finding:
    if models.has_model("gpt_j"):
        raise NotApplicable("this release has a GPT-J of its own")
    base = models.model_module("transformers.base").Base
    from transformers.models.gptj.modeling_gptj import create_sinusoidal_positions as build

    rope = type("Rope", (torch.nn.Module,), {"__module__": build.__module__})()
    torch.set_default_dtype(torch.bfloat16)  # as vLLM does while it builds a model
    try:
        rope.register_buffer("embed_positions", build(2048, 64).float())
        base.init_parameters(mock.Mock(), rope)
    finally:
        torch.set_default_dtype(torch.float32)
    want = (2047 * reference.frequencies(64, 10000)).sin()
    return Finding.measured(reference.relative_error(rope.embed_positions[-1, :32], want), 1e-3)
