"""Whether an EAGLE3 or DFlash draft will rotate as it was trained, as far as its file shows.

Training tools copy the target's rope settings into the draft's config, and then ignore some.
"""

from __future__ import annotations

from typing import Any

from rope_shim.checking.read import rope_settings
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.result import DRAFT, Fault, Result

_SHARE, _SECTIONS = "partial_rotary_factor", "mrope_section"
_BY_SPECULATORS = (["Eagle3DraftModel"], ["DFlashDraftModel"])
_OLD_SPECFORGE = (
    "whether the draft was trained with its config's theta: until July 2026 SpecForge often used "
    "10,000 instead, and the file does not say which version wrote it"
)


def judge(document: Json, served: Any) -> Result:
    """`served` is the draft's config as vLLM has parsed it."""
    layer = document.get("transformer_layer_config") or document
    filed, parsed = _settings(layer), _settings(getattr(served, "model", served).to_dict())
    copied = [_SHARE] * (parsed.get(_SHARE, 1) < 1) + [_SECTIONS] * (_SECTIONS in parsed)
    if layer is not document and document.get("architectures") in _BY_SPECULATORS:
        takes_share = filed.get("rope_type") != "default" or "rope_parameters" not in layer
        takes_share &= document["architectures"] == _BY_SPECULATORS[0]
        ignored = [key for key in copied if not (takes_share and key == _SHARE)]
        details = [f"it would rotate by {key}, which speculators ignored" for key in ignored]
        if (theta := filed.get("rope_theta", 10000)) != parsed.get("rope_theta", 10000):
            details.append(f"it would not have the theta of {theta:,.0f} that it was trained with")
        return Result(faults=tuple(Fault(DRAFT, each) for each in details))
    doubts = (
        f"whether the draft was trained with its {key}: speculators and SpecForge copy that from "
        "the target and ignore it, and the file does not show which tool wrote it"
        for key in copied
    )
    is_doubted = document.get("architectures") == ["LlamaForCausalLMEagle3"]
    is_doubted &= filed.get("rope_theta", 10000) != 10000
    return Result(unchecked=tuple(doubts), left_out=(_OLD_SPECFORGE,) * is_doubted)


def _settings(text: Json) -> dict[str, Any]:
    return next(iter(rope_settings.read_ropes(text).values()), {})
