"""Like the real module, it gives each class its own methods, and registers it by name."""

import prepared_rope
import torch
from habana_frameworks.torch.hpex.kernels import apply_rotary_pos_emb
from vllm.model_executor.layers import rotary_embedding as stock


def prepare_cos_sin(self, positions, offsets=None, recompute_cos_sin=False):
    self.recompute_cos_sin = recompute_cos_sin
    prepared_rope.prepare(self, self.cos_sin_cache, positions, offsets)


def forward_oot(self, positions, query, key, offsets=None):
    scaled = hasattr(self, "scaling_factors") or hasattr(self, "scaling_factor")
    if scaled or not hasattr(self, "sin") or self.recompute_cos_sin:
        self.prepare_cos_sin(positions, offsets, recompute_cos_sin=True)
    tokens = positions.shape[0] * positions.shape[1] if scaled else positions.numel()
    return prepared_rope.turn(apply_rotary_pos_emb, self, tokens, query, key)


def _register(name, method="forward_oot"):
    parent = getattr(stock, name)
    methods = {"prepare_cos_sin": prepare_cos_sin, method: forward_oot}
    globals()[f"HPU{name}"] = parent.register_oot(type(f"HPU{name}", (parent,), methods))


for _kind in ("", "LinearScaling", "YaRNScaling", "Llama3"):
    _register(f"{_kind}RotaryEmbedding")
_register("DeepseekScalingRotaryEmbedding", "forward")


@stock.MRotaryEmbedding.register_oot
class HPUMRotaryEmbedding(stock.MRotaryEmbedding):
    def forward_oot(self, positions, query, key, offsets=None):
        rows = self.cos_sin_cache[positions.squeeze(-1) if positions.ndim == 3 else positions]
        if positions.ndim > 1:
            chunks = rows.split(2 * self.mrope_section, dim=-1)
            rows = torch.cat([chunk[index % 3] for index, chunk in enumerate(chunks)], dim=-1)
        prepared_rope.keep(self, rows)
        return prepared_rope.turn(apply_rotary_pos_emb, self, len(rows), query, key)
