"""Has vllm-ascend's `ApplyRotaryEmb`, which vision towers use, heed the pairing and the width."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built


def apply(target: Target) -> None:
    @target.wrap("AscendApplyRotaryEmb.forward_oot")
    def as_asked(original: Function, layer: Any, x: Any, cos: Any, sin: Any) -> Any:
        width = min(2 * cos.shape[-1], x.shape[-1])
        if layer.is_neox_style and width == x.shape[-1]:
            return original(layer, x, cos, sin)
        if layer.is_neox_style:
            turned = original(layer, x[..., :width], cos, sin)
        else:
            turned = layer.forward_native(x[..., :width], cos, sin)
        return torch.cat((turned, x[..., width:]), dim=-1)

    acts_when_built(
        target, "AscendApplyRotaryEmb", lambda layer: not layer.is_neox_style, changes_keys=True
    )
