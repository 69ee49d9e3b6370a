"""Leaves the ends of YaRN's ramp unrounded for a rope whose settings say `truncate: false`."""

from __future__ import annotations

import math
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases
from rope_shim.patches.rope.calls import being_built


def honour_truncate(target: Target, kind: str) -> None:
    """The caller must also use `on_get_rope`."""
    in_package = hasattr(target.module, "common")
    path = "common.yarn_find_correction_range" if in_package else "_yarn_find_correction_range"

    @target.wrap(path)
    def unrounded(original: Function, *args: Any, **kwargs: Any) -> Any:
        spec = being_built()
        if spec is None or spec.kind != kind or spec.get("truncate", True):
            return original(*args, **kwargs)
        fast, slow, width, base, trained, *_ = releases.arguments(
            original, *args, **kwargs
        ).values()
        first, last = (
            width / 2 * math.log(trained / (2 * math.pi * turns), base) for turns in (fast, slow)
        )
        return max(first, 0), min(last, width - 1)
