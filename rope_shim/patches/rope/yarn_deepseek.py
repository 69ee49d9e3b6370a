"""Makes the YaRN of DeepSeek-style models read `truncate` and `attention_factor`."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.get_rope import Call, being_built
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.rope._ramp import honour_truncate
from rope_shim.rotary import scaling

KIND = "deepseek_yarn"


def apply(target: Target) -> None:
    honour_truncate(target, KIND, _amend)


def apply_to_ascend(target: Target) -> None:
    """vllm-ascend has a copy of the ramp: in its subclass or, before 0.10, in its module."""
    own = "AscendDeepseekScalingRotaryEmbedding"
    owner = f"{own}._" if hasattr(target.module, own) else ""

    @target.wrap(f"{owner}yarn_find_correction_range")
    def unrounded(original: Function, *args: Any) -> Any:
        spec = being_built()
        if spec is None or spec.get("truncate", True):
            return original(*args)
        return tuple(torch.tensor(float(end)) for end in scaling.unrounded_ramp(*args[-5:]))


def _amend(call: Call) -> None:
    spec = call.spec
    wanted = spec.get("attention_factor")
    if spec.kind == KIND and wanted is not None and spec.factor > 1:
        call.set_gain(wanted)
