"""Keeps the draft's embedding at position 0.

The draft's tokens are shifted by one, so position 0 holds the prompt's second token. vLLM zeroes
it on purpose, and no gain from keeping it has been measured, so this is an opt-in.
"""

from __future__ import annotations

import torch

from rope_shim.core.swaps import Target
from rope_shim.patches import testbed
from rope_shim.patches.mtp import example, masking, plugins
from rope_shim.probing import Finding

_LAYERS = {
    "deepseek_mtp": "DeepSeekMultiTokenPredictorLayer",
    "glm4_moe_mtp": "Glm4MoeMultiTokenPredictorLayer",
    "glm4_moe_lite_mtp": "Glm4MoeLiteMultiTokenPredictorLayer",
    "mtp": "DeepseekV32MultiTokenPredictorLayer",
}


def apply(target: Target) -> None:
    masking.mask_by(target, _LAYERS[target.module.__name__.rpartition(".")[2]], _never_zero)


def _never_zero(positions: torch.Tensor) -> torch.Tensor:
    return positions.clamp(min=1)


@testbed.vllm_context()
def probe() -> Finding:
    plugins.leave_to(plugins.RBLN, plugins.ASCEND_WITH_COPIED_LAYER)
    predictor = example.build(testbed.model_module("deepseek_mtp").DeepSeekMultiTokenPredictor)
    given = example.inputs(start=0)
    logits, _ = example.draft_step(predictor, *given)
    return example.measure((logits, example.expected(predictor, *given)))
