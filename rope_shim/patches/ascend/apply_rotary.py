"""Has vllm-ascend's `ApplyRotaryEmb`, which vision towers use, heed the pairing and the width."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.probing import Finding, NotApplicable, defect_if_raises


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


def probe() -> Finding:
    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import ascend, testbed

    errors = []
    with ascend.fresh_worker() as ops:
        if not hasattr(ops, "AscendApplyRotaryEmb"):
            raise NotApplicable("this vllm-ascend has no ApplyRotaryEmb")
        positions, x = testbed.spread_positions(64, 5), testbed.noise(5, 2, 128)
        for neox, width in ((False, 128), (True, 64)):
            freqs = reference.frequencies(width, 10000)
            angles = (positions.cpu()[:, None] * freqs).float().to(x.device)
            layer = ops.AscendApplyRotaryEmb(is_neox_style=neox)
            with defect_if_raises(RuntimeError):
                got = layer.forward_oot(x.clone(), angles.cos(), angles.sin())
            want = reference.rotate(x, positions, freqs, 128, neox=neox)
            errors.append(reference.relative_error(got, want))
    return Finding.measured(max(errors))
