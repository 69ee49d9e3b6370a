"""Takes YaRN off DeepSeek-V4's window-only layers, which were trained without it."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.rotary.spec import TRAINED


def apply(target: Target) -> None:
    on_get_rope(target, _unscale, Phase.MODEL)


def _unscale(call: Call) -> None:
    spec = call.spec
    if not (spec.get("is_deepseek_v4") and spec.get("factor", 1) != 1 and call.caller):
        return
    ratio = getattr(call.caller.layer, "compress_ratio", None)
    if call.caller.values.get("compress_ratio", ratio) in (0, 1):
        # Its kernels need this class, so the type stays and the factor goes.
        call.amend(
            {"factor": 1.0, TRAINED: max(spec.max_position, int(spec.trained * spec.factor))}
        )
