"""Compares vLLM's rotary embedding for Qwen2.5-VL at 128k context with transformers'."""

from unittest import mock

import torch
from transformers import Qwen2_5_VLTextConfig
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import Qwen2_5_VLRotaryEmbedding
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.rotary_embedding import get_rope
from vllm.platforms import current_platform

# The model's own settings, with YaRN turned on as its card describes.
ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 4.0,
    "original_max_position_embeddings": 32768,
    "mrope_section": [16, 24, 24],
}
HEAD, CONTEXT = 128, 131072

# No engine starts here, so skip the platform's checks for one.
with mock.patch.object(current_platform, "check_and_update_config"):
    config = VllmConfig(device_config=DeviceConfig("cpu"))
with set_current_vllm_config(config):
    rope = get_rope(HEAD, CONTEXT, rope_parameters=dict(ROPE), dtype=torch.float32)

positions = torch.tensor([100, 1000, 4000, 30000, 100000])
query = torch.randn(len(positions), HEAD, generator=torch.Generator().manual_seed(0))
got, _ = rope.forward_native(positions.expand(3, -1), query, query)

theirs = Qwen2_5_VLRotaryEmbedding(
    Qwen2_5_VLTextConfig(max_position_embeddings=CONTEXT, rope_parameters=dict(ROPE))
)
angles = (positions[:, None] * theirs.inv_freq).repeat(1, 2)
first, second = query.chunk(2, dim=-1)
turned = torch.cat((-second, first), dim=-1)
want = theirs.attention_scaling * (query * angles.cos() + turned * angles.sin())

errors = (got - want).norm(dim=-1) / want.norm(dim=-1)
print("position   error against transformers")
for position, error in zip(positions.tolist(), errors.tolist()):
    print(f"{position:8}   {error:.3f}  {'right' if error < 0.01 else 'WRONG'}")
