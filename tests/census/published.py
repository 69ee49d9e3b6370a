"""What an architecture's published configs set, where transformers' defaults are of no use."""

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 1024,
}
LINEAR = {"rope_type": "linear", "factor": 4.0}
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0}
DEEPSEEK_YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 1024,
}
LONGROPE = {"rope_type": "longrope", "original_max_position_embeddings": 1024}

# By the language model's type, less any "_text". Otherwise it is the default config's own.
OWN_SCALING = {
    "llama": LLAMA3,
    "llama4": LLAMA3,
    "exaone4": LLAMA3,
    "gemma3": LINEAR,
    "gpt_neox": LINEAR,
    "falcon": DYNAMIC,
    "hunyuan_v1_dense": {**DYNAMIC, "factor": 1.0, "alpha": 1000.0},
    "hunyuan_v1_moe": {**DYNAMIC, "factor": 1.0, "alpha": 1000.0},
    "phi3": LONGROPE,
    "minicpm3": DEEPSEEK_YARN,
    "deepseek_v2": {**DEEPSEEK_YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
    "deepseek_v3": DEEPSEEK_YARN,
    "deepseek_v32": DEEPSEEK_YARN,
}
SECTIONS = {
    **{name: [16, 24, 24] for name in ("qwen2_vl", "qwen2_5_vl", "qwen2_5_omni", "paddleocr_vl")},
    **{name: [24, 20, 20] for name in ("qwen3_vl", "qwen3_vl_moe", "qwen3_omni_moe")},
    **{name: [11, 11, 10] for name in ("qwen3_5", "qwen3_5_moe")},
    **{name: [8, 12, 12] for name in ("glm4v", "glm4v_moe")},
    "glm_ocr": [16, 24, 24],
    "ernie4_5_vl_moe": [22, 22, 20],
    "hunyuan_vl": [16, 16, 16, 16],
}
_HALF = {"rope_type": "default", "partial_rotary_factor": 0.5}
_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_EXPERTS.update(first_k_dense_replace=1, moe_layer_freq=1, n_group=1, topk_group=1)
_EXPERTS.update(topk_method="noaux_tc", scoring_func="sigmoid")
_HUNYUAN = {"head_dim": 128, "use_qk_norm": True}
_GEMMA_TYPES = ["sliding_attention", "full_attention"] * 2
KEYS = {
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "glm4_moe": {"head_dim": 128},
    "glm4_moe_lite": {"first_k_dense_replace": 1},
    "hy_v3": {
        "first_k_dense_replace": 1,
        "qk_norm": True,
        "route_norm": True,
        "router_scaling_factor": 1.0,
        "expert_hidden_dim": 32,
    },
    "lfm2": {
        "block_dim": 160,
        "block_ff_dim": 32,
        "conv_dim": 160,
    },
    "longcat_flash": {
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
        "zero_expert_type": "identity",
    },
    "qwen3_vl_moe": {"norm_topk_prob": True},
    "zamba2": {
        "use_mem_rope": True,
        "hybrid_layer_ids": [1],
        "layers_block_type": ["linear_attention", "hybrid"],
        "num_hidden_layers": 2,
        "attention_hidden_size": 320,
        "mamba_headdim": 160,
    },
    "bamba": {"attn_layer_indices": [1], "attn_rotary_emb": 64},
    "cohere_compass": {
        "rope_parameters": {"full_attention": {"rope_type": "default"}},
        "logit_scale": 1.0,
        "tie_word_embeddings": True,
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 346928.0, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 2, "moe_top_k": 1},
        "max_seq_len": 4096,
    },
    **dict.fromkeys(("deepseek_v3", "deepseek_v32"), _EXPERTS),
    "deepseek_v2": {**_EXPERTS, "topk_method": "greedy", "scoring_func": "softmax"},
    "gemma2": {"hidden_act": "gelu_pytorch_tanh"},
    "dory": {
        "layer_types": ["sliding_attention", "mlp", *["full_attention", "mlp"] * 2],
        "num_hidden_layers": 6,
        **{f"n_{part}_layers": 2 for part in ("input", "recurrent", "output")},
    },
    "dots1": _EXPERTS,
    "gemma3n": {
        "num_hidden_layers": 4,
        "layer_types": _GEMMA_TYPES,
        "num_kv_shared_layers": 2,
        "intermediate_size": [32] * 4,
        "activation_sparsity_pattern": [0.0] * 4,
    },
    "diffusion_gemma": {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 32},
    "glm4v": {"rope_parameters": _HALF, "attention_bias": True},
    "glm4v_moe": {"rope_parameters": _HALF, "head_dim": 128, "use_qk_norm": False},
    "glm_moe_dsa": {
        "indexer_rope_interleave": True,
        **{key: _EXPERTS[key] for key in ("topk_method", "scoring_func")},
    },
    "glm_ocr": {"head_dim": 128, "rope_parameters": {**_HALF, "partial_rotary_factor": 1.0}},
    "minimax_m2": {"rotary_dim": 64, "scoring_func": "sigmoid", "rope_parameters": _HALF},
    "exaone_moe": {"sliding_windows": [4096, 4096, 4096, 0]},
    "step3p5": {
        "sliding_window": 512,
        "moe_num_experts": 2,
        "moe_top_k": 1,
        "need_fp32_gate": True,
        "norm_expert_weight": True,
        "num_attention_groups": 2,
        "use_moe_router_bias": True,
    },
    "muse_spark": {"num_shared_experts": 0},
    "mimo_v2_flash": {
        "hybrid_layer_pattern": [0, 1],
        "moe_layer_freq": [0, 1],
        "layernorm_epsilon": 1e-5,
        "sliding_window_size": 129,
        "swa_head_dim": 192,
        "swa_v_head_dim": 128,
        "swa_num_attention_heads": 2,
        "swa_num_key_value_heads": 2,
    },
    "granitemoehybrid": {
        "position_embedding_type": "rope",
        "layer_types": ["mamba", "attention"],
    },
    **dict.fromkeys(("hunyuan_v1_dense", "hunyuan_vl"), _HUNYUAN),
    "hunyuan_v1_moe": {
        **_HUNYUAN,
        "num_experts": 2,
        "moe_intermediate_size": 32,
        "use_mixed_mlp_moe": False,
    },
    "gte": {"position_embedding_type": "rope", "layer_norm_type": "layer_norm"},
    "mixtral": {"head_dim": 128},
    "axk1": {"first_k_dense_replace": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "molmo2": {"rope_scaling_layers": [1]},
    "nemotron": {"num_key_value_heads": 2},
    "qwen3_omni_moe": {"head_dim": 128},
    "qwen4_exp": {
        "indexer_budget": 64,
        "indexer_compress_ratio": 4,
        "indexer_head_dim": 128,
        "indexer_kv_heads": 1,
        "indexer_n_heads": 2,
        "output_gate_type": "silu",
        "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.25},
    },
}
# By the whole model's type.
OUTER_KEYS = {
    "aya_vision": {"vision_config": {"num_attention_heads": 16}},
    "chameleon": {"vocabulary_map": {"<image>": 4}},
    "cohere_compass": {"tie_word_embeddings": True},
    "ernie4_5_vl_moe": {"vision_config": {"embed_dim": 1280, "mlp_ratio": 4}},
    "qianfan_ocr": {"force_image_size": 448, "select_layer": -1, "ps_version": "v2"},
    "qwen4_exp": {"vision_config": {"deepstack_visual_indexes": []}},
    "step3p7": {"vision_config": {"output_dim": None, "width": 1536}},
    "voxtral": {"audio_config": {"downsample_factor": 4}},
    "exaone4_5": {"vocab_size": 256},
    "emu3": {"vocabulary_map": {"<image>": 4}},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "4/8"},
    "gemma4": {"vision_config": {"model_type": "gemma4_vision"}},
    "gemma4_unified": {"vision_config": {"model_type": "gemma4_unified_vision"}},
    "qwen3_omni_moe": {"enable_audio_output": False},
    "llama4": {"vision_config": {"hidden_size": 1408, "vision_output_dim": 4096}},
}
