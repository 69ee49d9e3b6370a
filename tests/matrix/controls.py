"""Configurations that no patch claims, whose output must not change by a bit. Runs beside vLLM."""

import hashlib

import mtp_controls
import torch

from rope_shim.core.packages import locate
from rope_shim.harness import models, world

YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
ROPES = {
    "default": {},
    "partial": {"partial_rotary_factor": 0.5},
    "linear": {"rope_type": "linear", "factor": 2.0},
    "yarn": {"rope_type": "yarn", **YARN},
    "llama3": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **YARN},
    "mrope": {"mrope_section": [8, 12, 12]},
}
CLAIMED_ON_ASCEND = {("yarn", True), ("yarn", False), ("mrope", False)}


def digest(*tensors):
    content = b"".join(bytes(each.flatten().view(torch.uint8).tolist()) for each in tensors)
    return hashlib.sha256(content).hexdigest()[:16]


@world.vllm_context()
def rope_digests():
    digests = {}
    for name, parameters in ROPES.items():
        for neox in (True, False):
            if locate("vllm_ascend") and (name, neox) in CLAIMED_ON_ASCEND:
                continue
            for dtype in (torch.float32, torch.bfloat16):
                rope = models.make_rope(64, 256, parameters, neox=neox, dtype=dtype)
                positions = world.spread_positions(256, *((3, 7) if name == "mrope" else (7,)))
                query, key = world.noise(7, 128).to(dtype), world.noise(7, 64).to(dtype)
                outputs = rope(positions, query, key)
                digests[f"{name}, neox={neox}, {dtype}"] = digest(rope.cos_sin_cache, *outputs)
    return digests


def draft_digests():
    return {name: digest(each) for name, each in mtp_controls.tensors().items()}
