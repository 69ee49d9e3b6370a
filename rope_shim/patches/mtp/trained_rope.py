"""Has a draft that speculators trained rotate as it did there.

That tool copies the target's rope settings into the draft's config, and then builds transformers'
plain Llama or Qwen3 rope. That knows no sections, and unscaled it turns the whole head.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features, speculation
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.config._settings import NEW, OLD, SHARE, THETA

LAYER = "transformer_layer_config"
_EAGLE3, _DFLASH = "Eagle3DraftModel", "DFlashDraftModel"  # a converted one has another name
_SECTIONS = ("mrope_section", "mrope_interleaved")


def apply(target: Target) -> None:
    @target.wrap("SpeculatorsConfig.get_config_dict")
    def as_trained(original: Function, *args: Any, **kwargs: Any) -> Any:
        document, rest = original(*args, **kwargs)
        if isinstance(layer := document.get(LAYER), dict):
            with tolerated(target.patch_id, "read the draft's rope settings"):
                names = document.get("architectures") or [None]
                if (right := _in_this_spelling(_as_trained(layer, names[0]))) != layer:
                    document[LAYER] = right
                    target.acted(changes_keys=False, what="the draft's rope as it was trained")
        return document, rest


def _as_trained(layer: dict[str, Any], architecture: str | None) -> dict[str, Any]:
    if architecture not in (_EAGLE3, _DFLASH):
        return layer
    has_sections = any(_SECTIONS[0] in (layer.get(key) or ()) for key in (OLD, NEW))
    if has_sections and speculation.drafts_get_targets_axes():  # a plain rope would raise
        return layer
    # Transformers 4 would take a share, and so would a scaled rope. Only EAGLE3 can train so.
    is_plain = bool(layer.get(NEW)) and _kind(layer[NEW]) == "default"
    unread = (*_SECTIONS, *[SHARE] * (is_plain or architecture == _DFLASH))
    right = {key: each for key, each in layer.items() if key not in unread}
    for key in (key for key in (OLD, NEW) if layer.get(key)):
        right[key] = {name: each for name, each in layer[key].items() if name not in unread}
        right[key].update({name: "default" for name, each in right[key].items() if each == "mrope"})
    return right


def _kind(settings: dict[str, Any]) -> str:
    return str(settings.get("rope_type") or settings.get("type") or "default")


def _in_this_spelling(layer: dict[str, Any]) -> dict[str, Any]:
    """vLLM reads this config by a way of its own, which `config.spelling` does not lie on."""
    if features.config_has_rope_parameters() or THETA in layer or not layer.get(NEW):
        return layer
    beside = {key: layer[NEW][key] for key in (THETA, SHARE) if key in layer[NEW]}
    scaling = {key: each for key, each in layer[NEW].items() if key not in beside}
    return {**layer, **beside, OLD: None if _kind(scaling) == "default" else scaling}
