"""Which device vLLM has chosen."""

from __future__ import annotations

import sys


def current_device() -> str:
    """Empty while vLLM has not loaded its platforms; "cpu" when it found no accelerator."""
    platform = getattr(sys.modules.get("vllm.platforms"), "current_platform", None)
    if platform is None:
        return ""
    # On 0.8.5, asking a platform for a name that it lacks recurses without end.
    known = [each for each in ("device_name", "device_type") if each in dir(platform)]
    return str(next(filter(None, (getattr(platform, each) for each in known)), "cpu"))
