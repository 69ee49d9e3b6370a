"""Numbers Qwen3-Omni's prompts by their tokens, where vLLM counts each opening marker twice."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import serving
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches.media import _omni

MODEL = "Qwen3OmniMoeThinkerForConditionalGeneration"


def apply(target: Target) -> None:
    acts_when_built(target, MODEL, _takes_media, changes_keys=True, what="the positions of media")

    @target.wrap(f"{MODEL}.get_mrope_input_positions")
    def by_tokens(original: Function, model: Any, input_tokens: Any, mm_features: Any) -> Any:
        if not mm_features:
            return original(model, input_tokens, mm_features)
        target.acted(changes_keys=True)
        return _omni.numbered(input_tokens, model.config, list(model.iter_mm_features(mm_features)))


def _takes_media(built: Any) -> bool:
    return serving.takes(serving.current_config().model_config, "image", "video", "audio")
