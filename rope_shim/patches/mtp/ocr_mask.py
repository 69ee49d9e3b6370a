"""Makes GLM-OCR's MTP mask work on flat positions.

It takes `positions[0]` for MRoPE's first axis. Of flat positions that is a single number, so a
batch that starts at 0 loses every embedding.
"""

from __future__ import annotations

import torch

from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _masking
from rope_shim.probing import Finding, in_vllm


def apply(target: Target) -> None:
    _masking.mask_by(target, "GlmOcrMultiTokenPredictorLayer", _with_axes)


def _with_axes(positions: torch.Tensor) -> torch.Tensor:
    return positions[None] if positions.ndim == 1 else positions


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import drafts, testbed

    predictor = drafts.build(testbed.model_module("glm_ocr_mtp").GlmOcrMultiTokenPredictor)
    positions, embeddings, previous = drafts.inputs(start=0)
    want = drafts.expected(predictor, positions, embeddings * (positions != 0)[:, None], previous)
    shapes = (positions, positions.expand(3, -1))
    return drafts.measure(
        *((drafts.draft_step(predictor, each, embeddings, previous)[0], want) for each in shapes)
    )
