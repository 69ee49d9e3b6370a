"""Compares vLLM's rotary embedding for a fine-tune with the one that it was trained with."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import torch
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.rotary_embedding import get_rope
from vllm.platforms import current_platform
from vllm.transformers_utils.config import get_config

HEAD, CONTEXT, THETA = 128, 32768, 1e6
# Qwen3's settings, as transformers 5 saves them.
CONFIG = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "max_position_embeddings": CONTEXT,
    "rope_parameters": {"rope_type": "default", "rope_theta": THETA},
}

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "config.json").write_text(json.dumps(CONFIG))
    settings = get_config(folder, trust_remote_code=False).rope_parameters
# No engine starts here, so skip the platform's checks for one.
with mock.patch.object(current_platform, "check_and_update_config"):
    config = VllmConfig(device_config=DeviceConfig("cpu"))
config.compilation_config.custom_ops = ["none"]
with set_current_vllm_config(config):
    rope = get_rope(HEAD, CONTEXT, rope_parameters=settings, dtype=torch.float32)

positions = torch.tensor([1, 10, 100, 1000, 30000])
query = torch.randn(len(positions), HEAD, generator=torch.Generator().manual_seed(0))
got, _ = rope.forward_native(positions, query, query)

angles = (positions[:, None] / THETA ** (torch.arange(0, HEAD, 2).double() / HEAD)).repeat(1, 2)
first, second = query.chunk(2, dim=-1)
want = query * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()

errors = (got - want).norm(dim=-1) / want.norm(dim=-1)
print(f"theta is {THETA:,.0f} in the file, and {rope.base:,.0f} in vLLM")
print("position   error of a rotated query")
for position, error in zip(positions.tolist(), errors.tolist()):
    print(f"{position:8}   {error:.3f}  {'right' if error < 0.01 else 'WRONG'}")
