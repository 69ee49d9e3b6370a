"""Where vllm-ascend keeps its rotary code, and which chip it was built for."""

from __future__ import annotations

import importlib

OPS = "vllm_ascend.ops.rotary_embedding"
OPS_310P = "vllm_ascend._310p.ops.rotary_embedding"  # from 0.15


def is_310p() -> bool:
    """vllm-ascend goes by the chip that it was built for, so the shim does too."""
    build = importlib.import_module("vllm_ascend._build_info")
    chip = getattr(build, "__device_type__", None) or getattr(build, "__soc_version__", "")
    return "310P" in str(chip).upper()
