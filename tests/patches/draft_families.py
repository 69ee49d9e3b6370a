"""Tiny checkpoints of the families that no probe needs, named as their makers name them."""

import torch

from rope_shim.harness import models
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import checkpoints
from rope_shim.probing.fixtures.checkpoints import (
    ATTENTION,
    HEAD_NORMS,
    JOINT,
    MLP,
    NORMS,
    ROW,
    SIZES,
    SQUARE,
    TRUNK,
    WIDTH,
    filled,
    under,
)

PAIR = (WIDTH, 2 * WIDTH)
GATED = {**ATTENTION, **HEAD_NORMS, "self_attn.q_proj": (2 * WIDTH, WIDTH)}
EXPERTS = {
    "mlp.gate": (2, WIDTH),
    **{name.replace("mlp", f"mlp.experts.{n}"): SQUARE for name in MLP for n in range(2)},
}
QWEN_JOINT = {
    "fc": PAIR,
    **dict.fromkeys(("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding"), ROW),
}


def glm():
    models.model_module("glm4_moe_mtp")
    config = {**SIZES, "architectures": ["Glm4MoeForCausalLM"], "model_type": "glm4_moe"}
    config.update(n_routed_experts=2, num_experts_per_tok=1, n_shared_experts=1, n_group=1)
    config.update(topk_group=1, first_k_dense_replace=1, moe_intermediate_size=WIDTH)
    shared = {name.replace("mlp", "mlp.shared_experts"): SQUARE for name in MLP}
    layer = under(
        "model.layers.1", ATTENTION, EXPERTS, shared, NORMS, JOINT, {"shared_head.norm": ROW}
    )
    weights = {
        **filled(TRUNK, layer),
        "model.layers.1.mlp.gate.e_score_correction_bias": torch.zeros(2),
    }
    return config, checkpoints.with_copies(weights, "model.layers.1")


def glm_lite():
    models.model_module("glm4_moe_lite_mtp")
    config, weights = checkpoints.deepseek()
    config.update(architectures=["Glm4MoeLiteForCausalLM"], model_type="glm4_moe_lite")
    config.update(first_k_dense_replace=1, topk_method="noaux_tc")
    sparse = {name: each for name, each in glm()[1].items() if ".mlp." in name}
    return config, {**{k: v for k, v in weights.items() if ".mlp." not in k}, **sparse}


def mimo():
    models.model_module("mimo_mtp")
    if not models.has_model("glm4_moe_mtp"):
        raise NotApplicable("this release knows MiMo only by the type in its remote config")
    config = {**SIZES, "architectures": ["MiMoForCausalLM"], "model_type": "qwen2"}
    norms = dict.fromkeys(("token_layernorm", "hidden_layernorm", "final_layernorm"), ROW)
    weights = filled(
        TRUNK, under("model.mtp_layers.0", ATTENTION, MLP, NORMS, norms, {"input_proj": PAIR})
    )
    biases = {
        f"model.mtp_layers.0.self_attn.{each}_proj.bias": torch.zeros(WIDTH) for each in "qkv"
    }
    return config, {**weights, **biases}


def qwen3_5():
    models.model_module("qwen3_5_mtp")
    rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    rope.update(mrope_section=[3, 3, 2], mrope_interleaved=True)
    text = {**SIZES, "model_type": "qwen3_5_text", "layer_types": ["full_attention"]}
    text.update(mtp_num_hidden_layers=1, rope_parameters=rope)
    del text["num_nextn_predict_layers"]
    config = {"architectures": ["Qwen3_5ForConditionalGeneration"], "model_type": "qwen3_5"}
    trunk = {"model.language_model.embed_tokens": SQUARE, "lm_head": SQUARE}
    own = under("mtp", QWEN_JOINT, under("layers.0", GATED, MLP, NORMS))
    return {**config, "text_config": text, "tie_word_embeddings": False}, filled(trunk, own)


def qwen3_next():
    models.model_module("qwen3_next_mtp")
    config = {**SIZES, "architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}
    config.update(layer_types=["full_attention"], num_experts=2, num_experts_per_tok=1)
    config.update(moe_intermediate_size=WIDTH, shared_expert_intermediate_size=WIDTH)
    shared = {name.replace("mlp", "mlp.shared_expert"): SQUARE for name in MLP}
    layer = under("layers.0", GATED, EXPERTS, shared, NORMS, {"mlp.shared_expert_gate": (1, WIDTH)})
    return config, filled(TRUNK, under("mtp", QWEN_JOINT, layer))


FAMILIES = {
    "DeepSeek-V3": checkpoints.deepseek,
    "ERNIE 4.5": checkpoints.ernie,
    "Step-3.5": checkpoints.step,
    "GLM-4.5": glm,
    "GLM-4.7-Flash": glm_lite,
    "MiMo": mimo,
    "Qwen3.5": qwen3_5,
    "Qwen3-Next": qwen3_next,
}
