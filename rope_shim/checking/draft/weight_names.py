"""Asks this process's vLLM which of a checkpoint's MTP weights would reach the draft model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from rope_shim.compat import plugins
from rope_shim.harness import models
from rope_shim.patches.mtp._rot_checkpoint import WEIGHT as ROT_WEIGHT

_DEEPSEEK = ("deepseek_mtp", "DeepSeekMTP")
# By `model_type`. GLM-5's CUDA and ROCm drafts treat names as DeepSeek's does.
_DRAFTS = {
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK,
    "glm_moe_dsa": _DEEPSEEK,
    "glm4_moe": ("glm4_moe_mtp", "Glm4MoeMTP"),
    "glm4_moe_lite": ("glm4_moe_lite_mtp", "Glm4MoeLiteMTP"),
    "glm_ocr": ("glm_ocr_mtp", "GlmOcrMTP"),
}
_TEXT_LAYER = re.compile(r"(?:(?:model|language_model)\.)*layers\.(\d{1,9})\.")


def unrecognised_weights(config: dict[str, Any], weight_names: Sequence[str]) -> list[str] | None:
    """The MTP weights, `rot.weight` included, that would miss the draft. None means unknown."""
    family = _DRAFTS.get(str(config.get("model_type")))
    text = config.get("text_config") or config
    if family is None or not isinstance(text, dict):
        return None
    first, count = text.get("num_hidden_layers"), text.get("num_nextn_predict_layers") or 0
    if not (isinstance(first, int) and isinstance(count, int)):
        return None

    names = [name for name in weight_names if _layer_of(name) in range(first, first + count)]
    if count and ROT_WEIGHT in weight_names and not plugins.installed(*plugins.ASCEND_WITH_ROT):
        names.append(ROT_WEIGHT)
    if not names or not models.has_model(family[0]):
        return names

    module = models.model_module(family[0])
    draft = object.__new__(getattr(module, family[1]))  # rewriting a name needs no layers
    sizes = SimpleNamespace(num_hidden_layers=first, num_nextn_predict_layers=count)

    def arrives(name: str) -> bool:
        layer = module.get_spec_layer_idx_from_weight_name(sizes, name)
        homes = (f"model.layers.{layer}.", "model.embed_tokens.")
        return layer is not None and draft._rewrite_spec_layer_name(layer, name).startswith(homes)

    return [name for name in names if not arrives(name)]


def _layer_of(name: str) -> int:
    match = _TEXT_LAYER.match(name)
    return int(match[1]) if match else -1
