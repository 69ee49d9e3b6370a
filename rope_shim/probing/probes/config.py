"""The probes of the `config.` patches."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from rope_shim.compat import features
from rope_shim.harness import configs, models, world
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference.scaling import TRAINED, Spec

OLD, NEW, THETA = "rope_scaling", "rope_parameters", "rope_theta"
LENGTH, BETA = "max_position_embeddings", "llama_4_scaling_beta"


def spelling() -> Finding:
    if features.transformers_has_rope_parameters():  # it drops theta when it takes the scaling
        given = {NEW: {"rope_type": "default", THETA: 5e6}, OLD: {"type": "linear", "factor": 2.0}}
    else:
        given = {NEW: {"rope_type": "linear", "factor": 2.0, THETA: 5e6}}
    got = configs.settings(configs.parse({**configs.LLAMA, **given}))
    found = got.get("rope_type"), got.get(THETA)
    return Finding.check(found == ("linear", 5e6), "the model gets {} with theta {}".format(*found))


def overrides() -> Finding:
    yarn = {"rope_type": "yarn", "factor": 4.0, TRAINED: configs.LLAMA[LENGTH]}
    for key in (NEW, OLD):
        try:
            parsed = configs.parse({**configs.LLAMA, THETA: 5e6}, hf_overrides={key: yarn})
        except (KeyError, TypeError, ValueError) as error:
            return Finding.check(False, f"given as {key}: {error!r}")
        got = configs.settings(parsed)
        found = got.get("rope_type"), got.get(THETA), parsed.max_model_len
        if found != ("yarn", 5e6, 4 * yarn[TRAINED]):
            said = "the model gets {} with theta {}, for {} tokens".format(*found)
            return Finding.check(False, f"given as {key}, {said}")
    return Finding.check(True, "both spellings give YaRN, the model's theta and the longer context")


def rope_scaling_flag() -> Finding:
    linear = {"rope_type": "linear", "factor": 2.0}
    given = configs.engine_arguments("--rope-scaling", json.dumps(linear))
    got = getattr(given, OLD, None) or (given.hf_overrides or {}).get(OLD)
    if got != linear:
        return Finding.check(False, f"--rope-scaling gives {got}")
    with defect_if_raises(TypeError):
        given = type(given)(model=".", rope_scaling=linear)
    got = getattr(given, OLD, None) or given.hf_overrides.get(OLD)
    return Finding.check(got == linear, f"--rope-scaling and rope_scaling= give {got}")


def query_scale() -> Finding:
    if not (features.transformers_has_rope_parameters() and models.has_model("mistral")):
        raise NotApplicable("this install cannot read Ministral 3's config")
    settings = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, TRAINED: 256, BETA: 0.1}
    kind = {"architectures": ["MistralForCausalLM"], "model_type": "ministral3"}
    parsed = configs.parse({**configs.LLAMA, **kind, "num_key_value_heads": 1, NEW: settings})
    with world.vllm_context():
        layer = layers.build("mistral", "MistralAttention", parsed.hf_text_config)
    beta = getattr(layer, BETA, 0)
    return Finding.check(beta == 0.1, f"queries are scaled with a beta of {beta}")


@in_vllm()
def mistral_logits() -> Finding:
    models.model_module("mistral_large_3")
    spec = Spec(64, 2048, ropes.mistral_yarn(ropes.YARN))
    layer = layers.latent("deepseek_v2", "DeepseekV2Attention", spec)
    return Finding.measured(abs(layer.scaling * layer.qk_head_dim**0.5 - 1))


@in_vllm()
def mistral_magnitude() -> Finding:
    rope = ropes.build(Spec(64, 2048, ropes.mistral_yarn(ropes.YARN)))
    return ropes.measure(rope, ropes.YARN.but(attention_factor=1.0))


def xdrope() -> Finding:
    from vllm.transformers_utils import config as reader

    if not (models.has_model("hunyuan_vision") and hasattr(reader, "uses_xdrope_dim")):
        raise NotApplicable("this release has no XD-RoPE")
    saved = {"rope_type": "dynamic", THETA: 1e4, "alpha": 1e3, "factor": 1.0}
    text = {"hidden_size": 128, "num_attention_heads": 1, OLD: {**saved, "mrope_section": [16] * 4}}
    with tempfile.TemporaryDirectory() as folder:
        configs.write(Path(folder), {"model_type": "hunyuan_vl", "text_config": text})
        parsed = reader.get_config(folder, trust_remote_code=False)
    axes = reader.uses_xdrope_dim(parsed)
    return Finding.check(axes == 4 and not reader.uses_mrope(parsed), f"XD-RoPE has {axes} axes")


@in_vllm()
def lost_sections() -> Finding:
    scaling = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 512}
    document = {**configs.LLAMA, "hidden_size": 128, "rope_scaling": scaling}
    document.update(architectures=["Qwen2VLForConditionalGeneration"], model_type="qwen2_vl")
    sections = configs.settings(configs.parse(document)).get("mrope_section")
    return Finding.check(sections == [16, 24, 24], f"its sections are {sections}")
