"""Published models by name: the settings of each config that bear on its rope, in its spelling.

The rest is left to the class's defaults. A recipe is its card's, for a longer context.
"""

from dataclasses import dataclass

from tests.census import published, remote_code

LONGEST = 262_144  # beyond it, float32 angles are too coarse to compare
EVERY_TOOL = ("LlamaFactory", "ms-swift", "unsloth")


@dataclass(frozen=True)
class Model:
    config: dict
    recipe: dict | None = None
    tuned_by: tuple = ()
    is_remote: bool = False

    @property
    def text(self):
        return self.config.get("text_config", self.config)

    def is_saved_by(self, major):
        """Transformers 4 does not read what 5 wrote, so it would save another model."""
        return not self.is_remote and (major != "4" or "rope_parameters" not in self.text)


def _text(model_type, hidden, heads, length, **more):
    sizes = {"hidden_size": hidden, "num_attention_heads": heads, "num_key_value_heads": heads}
    usual = published.KEYS.get(model_type.removesuffix("_text"), {})
    usual = {key: each for key, each in usual.items() if key != "rope_parameters"}
    return {"model_type": model_type, **usual, **sizes, "max_position_embeddings": length, **more}


def _causal(architecture, *sizes, **more):
    return {"architectures": [f"{architecture}ForCausalLM"], **_text(*sizes, **more)}


def _around(architecture, model_type, text, **more):
    names = {"architectures": [f"{architecture}ForConditionalGeneration"], "model_type": model_type}
    return {**names, "text_config": text, **more}


def _yarn(factor, trained, key="rope_type", **more):
    return {key: "yarn", "factor": factor, "original_max_position_embeddings": trained, **more}


def _llama3(factor, high):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": high}
    return {**_yarn(factor, 8192), "rope_type": "llama3", **bands}


def _longer(length, scaling, key="rope_scaling"):
    return {key: scaling, "max_position_embeddings": length}


_QWEN_YARN = _longer(131072, _yarn(4.0, 32768))
_LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64}
_LATENT |= {"qk_nope_head_dim": 128, "v_head_dim": 128}
_BETAS, _MSCALES = {"beta_fast": 32, "beta_slow": 1}, {"mscale": 1.0, "mscale_all_dim": 1.0}
_DEEPSEEK = {**_LATENT, "rope_theta": 10000}
_DEEPSEEK["rope_scaling"] = _yarn(40, 4096, "type", **_BETAS, **_MSCALES)
_QWEN3_VL = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [24, 20, 20]}
_QWEN3_5 = {**_QWEN3_VL, "mrope_section": [11, 11, 10]}
_QWEN3_5 |= {"rope_theta": 10000000, "partial_rotary_factor": 0.25}
_DEVSTRAL = _yarn(48.0, 8192, **_BETAS, **_MSCALES, llama_4_scaling_beta=0.1, rope_theta=1e8)
_OLMO = _yarn(8.0, 8192, **_BETAS, attention_factor=1.2079441541679836)
_GEMMA4 = {
    "full_attention": {
        "rope_type": "proportional",
        "partial_rotary_factor": 0.25,
        "rope_theta": 1e6,
    },
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
# The published factors rise as these do.
_PHI = {
    "type": "longrope",
    "short_factor": [1.0] * 48,
    "long_factor": [1.085**n for n in range(48)],
}
_SECTIONS = {"type": "mrope", "mrope_section": [16, 24, 24]}

# fmt: off
MODELS = {
    "DeepSeek-V3": Model(_causal("DeepseekV3", "deepseek_v3", 7168, 128, 163840, **_DEEPSEEK)),
    "DeepSeek-V3.2": Model(_causal("DeepseekV32", "deepseek_v32", 7168, 128, 163840, **_DEEPSEEK,
                                   index_head_dim=128, index_n_heads=64, index_topk=2048)),
    "Devstral-Small-2-24B": Model(_around("Mistral3", "mistral3", _text(
        "ministral3", 5120, 32, 393216, head_dim=128, rope_parameters=_DEVSTRAL))),
    "Gemma-3-4B": Model(_around("Gemma3", "gemma3", _text(
        "gemma3_text", 2560, 8, 131072, head_dim=256, rope_theta=1e6, rope_local_base_freq=1e4,
        rope_scaling={"rope_type": "linear", "factor": 8.0}, sliding_window=1024,
        sliding_window_pattern=6))),
    "Gemma-4-26B-A4B": Model(_around("Gemma4", "gemma4", _text(
        "gemma4_text", 2816, 16, 262144, head_dim=256, global_head_dim=512, sliding_window=1024,
        rope_parameters=_GEMMA4), vision_config={"model_type": "gemma4_vision"})),
    "GLM-4.5-Air": Model(_causal("Glm4Moe", "glm4_moe", 4096, 96, 131072, rope_theta=1000000,
                                 partial_rotary_factor=0.5), tuned_by=EVERY_TOOL[:2]),
    "GLM-5": Model(_causal(
        "GlmMoeDsa", "glm_moe_dsa", 6144, 64, 202752, **{**_LATENT, "qk_nope_head_dim": 192},
        rope_interleave=True, rope_parameters={"rope_type": "default", "rope_theta": 1000000})),
    "gpt-oss-20b": Model(_causal("GptOss", "gpt_oss", 2880, 64, 131072, head_dim=64,
                                 rope_theta=150000,
                                 rope_scaling=_yarn(32.0, 4096, **_BETAS, truncate=False))),
    "Kimi-K2": Model(_causal(
        "DeepseekV3", "deepseek_v3", 7168, 64, 131072, **_LATENT, rope_theta=50000.0,
        rope_scaling=_yarn(32.0, 4096, "type", beta_fast=1.0, beta_slow=1.0, **_MSCALES))),
    "Llama-3.1-8B": Model(_causal("Llama", "llama", 4096, 32, 131072, rope_theta=5e5,
                                  rope_scaling=_llama3(8.0, 4.0)), tuned_by=EVERY_TOOL),
    "Llama-4-Scout": Model(_around("Llama4", "llama4", _text(
        "llama4_text", 5120, 40, 10485760, head_dim=128, rope_theta=5e5,
        rope_scaling=_llama3(16.0, 1.0)))),
    "MiniMax-M2.5": Model(_causal("MiniMaxM2", "minimax_m2", 3072, 48, 196608, head_dim=128,
                                  rope_theta=5000000)),
    "Mistral-7B-v0.3": Model(_causal("Mistral", "mistral", 4096, 32, 32768, rope_theta=1e6,
                                     sliding_window=None), tuned_by=EVERY_TOOL),
    "Olmo-3.1-32B": Model(_causal("Olmo3", "olmo3", 5120, 40, 65536, rope_theta=500000,
                                  rope_scaling=_OLMO)),
    "Phi-4-mini": Model(_causal("Phi3", "phi3", 3072, 24, 131072, partial_rotary_factor=0.75,
                                original_max_position_embeddings=4096, rope_theta=1e4,
                                rope_scaling=_PHI)),
    "Qwen2.5-7B": Model(_causal("Qwen2", "qwen2", 3584, 28, 32768, rope_theta=1e6),
                        _QWEN_YARN, EVERY_TOOL),
    "Qwen2.5-VL-7B": Model(
        {**_text("qwen2_5_vl", 3584, 28, 128000, rope_theta=1e6, rope_scaling=_SECTIONS),
         "architectures": ["Qwen2_5_VLForConditionalGeneration"]},
        _longer(131072, {**_SECTIONS, **_yarn(4, 32768, "type")}), ("ms-swift",)),
    "Qwen3-8B": Model(_causal("Qwen3", "qwen3", 4096, 32, 40960, head_dim=128, rope_theta=1000000),
                      _QWEN_YARN, EVERY_TOOL),
    "Qwen3-VL-32B": Model(
        _around("Qwen3VL", "qwen3_vl", _text("qwen3_vl_text", 5120, 64, 262144, head_dim=128,
                                             rope_theta=5000000, rope_scaling=_QWEN3_VL)),
        {"text_config": {"rope_scaling": {**_QWEN3_VL, **_yarn(3.0, 262144)}}}, ("ms-swift",)),
    "Qwen3.5-27B": Model(
        _around("Qwen3_5", "qwen3_5", _text("qwen3_5_text", 5120, 24, 262144, head_dim=256,
                                            rope_parameters=_QWEN3_5)),
        {"text_config": {"rope_parameters": {**_QWEN3_5, **_yarn(4.0, 262144)}}}, ("ms-swift",)),
    **{name: Model(config, is_remote=True) for name, config in remote_code.CONFIGS.items()},
}
# fmt: on
