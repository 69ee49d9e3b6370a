"""Which device vLLM has chosen."""

from __future__ import annotations

import sys


def current_device() -> str:
    """Empty while vLLM has not loaded its platforms; "cpu" when it found no accelerator."""
    platform = getattr(sys.modules.get("vllm.platforms"), "current_platform", None)
    if platform is None:
        return ""
    return str(
        getattr(platform, "device_name", "") or getattr(platform, "device_type", "") or "cpu"
    )
