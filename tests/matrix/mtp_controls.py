"""An ordinary checkpoint's MTP draft, which no patch may change by a bit. Runs beside vLLM."""

import tempfile

import torch

from rope_shim.harness import models, world
from rope_shim.probing.fixtures import drafts

FAMILIES = {"deepseek_mtp": "DeepSeek", "glm4_moe_mtp": "Glm4Moe", "glm_ocr_mtp": "GlmOcr"}


@world.vllm_context()
def tensors():
    """The parameters, and the first step's logits: later steps change where a patch says so."""
    found = {}
    for name, family in FAMILIES.items():
        if not models.has_model(name):
            continue
        predictor_class = getattr(models.model_module(name), f"{family}MultiTokenPredictor")
        with tempfile.TemporaryDirectory() as folder:
            predictor = drafts.build(predictor_class, drafts.settings(checkpoint=folder))
        found[f"{name}, parameters"] = torch.cat([w.flatten() for w in predictor.parameters()])
        found[f"{name}, logits"], _ = drafts.draft_step(predictor, *drafts.inputs())
    return found
