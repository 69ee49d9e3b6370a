"""Published models whose config and model are remote code. None of that code is fetched or run.

The settings are from public copies of each `config.json`, which were not compared with the hub's.
"""


def _config(architecture, model_type, config_class, hidden, heads, **more):
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "auto_map": {"AutoConfig": f"configuration.{config_class}"},
        **{"hidden_size": hidden, "intermediate_size": 64, "vocab_size": 256},
        **{"num_attention_heads": heads, "num_key_value_heads": heads, "num_hidden_layers": 2},
        **{"hidden_act": "silu", "rms_norm_eps": 1e-5, "tie_word_embeddings": False},
        **more,
    }


def _chatglm(length, **more):
    flags = dict.fromkeys(("add_qkv_bias", "multi_query_attention", "original_rope"), True)
    sizes = {"kv_channels": 128, "multi_query_group_num": 2, "num_layers": 2, "seq_length": length}
    return _config("ChatGLMModel", "chatglm", "ChatGLMConfig", 4096, 32, **flags, **sizes, **more)


def _gte(hidden, theta, factor):
    rope = {"rope_theta": theta, "rope_scaling": {"type": "ntk", "factor": factor}}
    rest = {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "type_vocab_size": 1, "pack_qkv": True}
    rest.update(position_embedding_type="rope", max_position_embeddings=8192)
    return _config("GteNewModel", "new", "NewConfig", hidden, hidden // 64, **rope, **rest)


_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# MiniCPM4's factors rise as these do, and are the same for short and long.
_FACTORS = {f"{each}_factor": [1.056**n for n in range(64)] for each in ("short", "long")}
_TRAINED = "original_max_position_embeddings"
# fmt: off
CONFIGS = {
    "ChatGLM3-6B": _chatglm(8192),
    "GLM-4-9B-Chat": _chatglm(131072, rope_ratio=500),
    "EXAONE-3.5-7.8B": _config(
        "ExaoneForCausalLM", "exaone", "ExaoneConfig", 4096, 32, head_dim=128, num_layers=2,
        max_position_embeddings=32768, rope_theta=1e6, activation_function="silu",
        layer_norm_epsilon=1e-5, rope_scaling={**_LLAMA3, _TRAINED: 8192}),
    "gte-large-en-v1.5": _gte(1024, 160000, 2.0),
    "gte-multilingual-base": _gte(768, 20000, 8.0),
    "InternLM2.5-7B": _config(
        "InternLM2ForCausalLM", "internlm2", "InternLM2Config", 4096, 32, bias=False,
        max_position_embeddings=32768, rope_theta=1000000,
        rope_scaling={"type": "dynamic", "factor": 2.0}),
    "MiniCPM4-8B": _config(
        "MiniCPMForCausalLM", "minicpm", "MiniCPMConfig", 4096, 32, scale_emb=12, scale_depth=1.4,
        dim_model_base=256, max_position_embeddings=32768, rope_theta=1e4,
        rope_scaling={"rope_type": "longrope", _TRAINED: 32768, **_FACTORS}),
    "Orion-14B": _config("OrionForCausalLM", "orion", "OrionConfig", 5120, 40,
                         max_position_embeddings=4096, rope_theta=1e4, rope_scaling=None),
    "Qwen-7B": _config(
        "QWenLMHeadModel", "qwen", "QWenConfig", 4096, 32, kv_channels=128, seq_length=8192,
        max_position_embeddings=32768, layer_norm_epsilon=1e-6, rotary_emb_base=10000,
        rotary_pct=1.0, use_dynamic_ntk=True, use_logn_attn=True),
}
# fmt: on
