"""A plugin's model, whose first layer leaves the scaling out on purpose."""

import inspect

import torch
from vllm.model_executor.layers import rotary_embedding
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM


class PluginAttention(torch.nn.Module):
    def __init__(self, config, is_scaled):
        super().__init__()
        get_rope, self.scaling = rotary_embedding.get_rope, config.head_dim**-0.5
        if "rope_parameters" in inspect.signature(get_rope).parameters:
            plain = {"rope_type": "default", "rope_theta": config.rope_parameters["rope_theta"]}
            given = {"rope_parameters": config.rope_parameters if is_scaled else plain}
        else:
            scaling = config.rope_scaling if is_scaled else None
            given = {"base": config.rope_theta, "rope_scaling": scaling}
        if "rotary_dim" in inspect.signature(get_rope).parameters:
            given["rotary_dim"] = config.head_dim
        self.rotary_emb = get_rope(
            config.head_dim, max_position=config.max_position_embeddings, **given
        )


class PluginForCausalLM(Qwen3ForCausalLM):
    def __init__(self, *, vllm_config, prefix=""):
        torch.nn.Module.__init__(self)
        config = vllm_config.model_config.hf_config
        self.layers = torch.nn.ModuleList(PluginAttention(config, each) for each in (False, True))
