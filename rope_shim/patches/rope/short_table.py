"""Gives fixed NTK, proportional rope and YaRN a row for every position that vLLM admits."""

from __future__ import annotations

import math

from rope_shim.compat import features, serving
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target

ROOM_FOR_VIDEO = 4  # vLLM's own allowance, since a video's positions count time and not tokens


def apply(target: Target) -> None:
    yarn_is_short = features.yarn_admits_max_position(target.module)

    def lengthen(call: Call) -> None:
        spec = call.spec
        if spec.kind in ("ntk", "proportional", "dynamic") and not spec.is_dynamic:
            _reach(call, math.ceil(spec.max_position * spec.get("factor", 1)))
        elif spec.kind == "yarn" and yarn_is_short:
            _reach(call, spec.max_position)

    on_get_rope(target, lengthen, Phase.LENGTH)


def _reach(call: Call, admitted: int) -> None:
    """Adds no more rows than this server can use."""
    served = serving.longest_sequence() or admitted
    if call.spec.get("mrope_section"):
        served *= ROOM_FOR_VIDEO
    needed, rows = min(admitted, served), min(admitted, served + serving.draft_tokens())
    call.set_rows(lambda stock: rows if 0 < stock < needed else stock, rows)
