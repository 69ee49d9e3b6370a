"""Numbers Qwen2.5-Omni's prompt where a video brings its own sound."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_on_video
from rope_shim.patches.media import _omni

MODEL = "Qwen2_5OmniThinkerForConditionalGeneration"


def apply(target: Target) -> None:
    acts_on_video(target, MODEL, "the positions of a video with sound")

    @target.wrap(f"{MODEL}.get_mrope_input_positions")
    def by_tokens(original: Function, model: Any, input_tokens: Any, mm_features: Any) -> Any:
        items = list(model.iter_mm_features(mm_features))
        if not any(data.get("use_audio_in_video") for *_, data in items):
            return original(model, input_tokens, mm_features)
        target.acted(changes_keys=True)
        return _omni.numbered(input_tokens, model.config, items, paired_markers=True)
