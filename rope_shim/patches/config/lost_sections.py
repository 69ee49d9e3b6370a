"""Gives a Qwen vision model its MRoPE sections, which tuning tools drop with the old scaling.

Transformers then trains with its own default for them, which is what every such model has.
"""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import ALL, SHARE

_INTERLEAVED = {"mrope_interleaved": True}
_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {"mrope_section": [16, 24, 24]} for name in ("qwen2_vl", "qwen2_5_vl")},
    **{n: {"mrope_section": [24, 20, 20], **_INTERLEAVED} for n in ("qwen3_vl", "qwen3_vl_moe")},
    **{n: {"mrope_section": [11, 11, 10], **_INTERLEAVED} for n in ("qwen3_5", "qwen3_5_moe")},
}


def apply(target: Target) -> None:
    @target.wrap("get_config")
    def with_sections(original: Function, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        if config.model_type in _DEFAULTS and not _parsed.as_stock.get():
            with tolerated(target.patch_id, "give the model its MRoPE sections"):
                if _restore(config, _DEFAULTS[config.model_type]):
                    target.acted(changes_keys=True, what="the MRoPE sections that the file lacks")
        return config


def _restore(config: Any, default: dict[str, Any]) -> bool:
    text = _parsed.language_parts(config)[-1]
    settings = _parsed.read(text).get(ALL, {})
    # With no scaling either, someone may have meant to serve it as a language model.
    if "mrope_section" in settings or settings.get("rope_type", "default") == "default":
        return False
    head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    if int(head * settings.get(SHARE, 1)) != 2 * sum(default["mrope_section"]):
        return False
    _parsed.write(config, {ALL: {**settings, **default}})
    return True
