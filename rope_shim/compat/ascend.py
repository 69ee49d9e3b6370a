"""Where vllm-ascend keeps its rotary code, and which chip it was built for."""

from __future__ import annotations

import importlib
from types import ModuleType

OPS = "vllm_ascend.ops.rotary_embedding"
OPS_310P = "vllm_ascend._310p.ops.rotary_embedding"  # from 0.15


def is_310p() -> bool:
    """vllm-ascend goes by the chip that it was built for, so the shim does too."""
    build = importlib.import_module("vllm_ascend._build_info")
    chip = getattr(build, "__device_type__", None) or getattr(build, "__soc_version__", "")
    return "310P" in str(chip).upper()


def plain_class_names(ops: ModuleType) -> tuple[str, ...]:
    """The first has the `forward_oot` that all use. Before 0.10 the vendor changes vLLM's class."""
    own = ("AscendRotaryEmbedding", "AscendYaRNRotaryEmbedding")
    return tuple(name for name in own if hasattr(ops, name)) or ("RotaryEmbedding",)


def has_shared_buffer(ops: ModuleType) -> bool:
    """From 0.13 the runner fills one cos and sin for each pass, from the first rope's table."""
    return hasattr(ops, "update_cos_sin")


def overwrites_mrope(ops: ModuleType) -> bool:
    """Before 0.10 every MRoPE goes to `npu_mrope`, whatever its sections or vLLM's settings."""
    return not hasattr(ops, "AscendMRotaryEmbedding")


def has_triton(ops: ModuleType) -> bool:
    return bool(getattr(ops, "HAS_TRITON", False))
