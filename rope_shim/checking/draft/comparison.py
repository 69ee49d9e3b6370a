"""Decides which draft a serve line has, and checks it stock and patched."""

from __future__ import annotations

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rope_shim.checking import culprits
from rope_shim.checking.draft import loading
from rope_shim.checking.draft.loading import DRAFT, NO_WEIGHTS, Draft
from rope_shim.checking.draft.weight_names import unrecognised_weights
from rope_shim.checking.read import files, rope_settings
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.result import Fault, NotCompared
from rope_shim.checking.scores import shrinking
from rope_shim.checking.scores.in_vllm import VllmModel
from rope_shim.checking.scores.miniature import Miniature
from rope_shim.core import manifest
from rope_shim.core.patch import FIX
from rope_shim.harness.switches import switched_off


@dataclass(frozen=True)
class DraftCheck:
    sides: dict[str, Draft] = field(default_factory=dict)  # empty if there is no draft
    patches: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


def check_draft(name: str, miniature: Miniature, vllm_config: Any) -> DraftCheck:
    model = miniature.model
    speculative = dict(model.line.speculative or {})
    method, left_out = str(speculative.get("method") or ""), []
    if not (
        speculative.get("model") or method.endswith("mtp") or rope_settings.declares_mtp(model.text)
    ):
        return DraftCheck()
    if speculative and not (speculative.get("model") or method.endswith("mtp")):
        return DraftCheck()  # n-grams, say
    if not speculative:  # some faults show only from the second step
        speculative["num_speculative_tokens"] = 2
    holder, revision = speculative.get("model") or name, model.line.revision
    if holder != name:
        revision = speculative.get("revision")
        speculative["model"] = _small_copy(holder, revision, miniature.folder)
    else:
        speculative.pop("model", None)
    try:
        names = files.weight_names(holder, revision)
    except BadInput as error:
        names, left_out = None, [f"the MTP weights: {error}"]

    def observe() -> Draft:
        try:
            target = VllmModel(vllm_config, miniature.parse(), miniature.positions)
            with suppress(NotCompared):
                target.build()
            parsed = miniature.parse()  # afresh, since a constructor may change its config
        except Exception:
            return Draft(left_out=("the draft, since its target could not be built",))
        found = loading.judge(parsed, target.ropes, speculative, names)
        if names and found.missed is not None and holder == name:  # `rot.weight` has no layer
            known = unrecognised_weights(model.meant, names) or ()
            found = replace(found, missed=tuple(dict.fromkeys((*found.missed, *known))))
        return found

    patched, acted = culprits.with_acts(observe)
    with switched_off("all"):
        stock = observe()
    shipped = manifest.builtin()
    fixes = [each for each in acted if each.startswith("mtp.") and shipped[each].kind == FIX]
    # What a patch changes in the draft's forward pass shows in neither its ropes nor its names.
    cured = tuple(Fault(DRAFT, shipped[each].summary) for each in fixes if shipped[each].default)
    sides = {"stock": replace(stock, faults=stock.faults + cured), "patched": patched}
    return DraftCheck(sides, tuple(fixes), (*left_out, *patched.left_out))


def verdict_with_draft(of_target: str, draft: Draft | None, is_speculating: bool) -> str:
    """A checkpoint with no MTP weights is wrong only for a server that asks for them."""
    if draft is None or of_target == "wrong":
        return of_target
    if draft.missed == (NO_WEIGHTS,) and not is_speculating:
        return "unchecked"
    if draft.faults or draft.missed:
        return "wrong"
    return "unchecked" if is_speculating and draft.missed is None else of_target


def _small_copy(model: str, revision: str | None, folder: Path) -> str:
    """Only the config, with no code beside it. Its weights are never written, and take no room."""
    document = shrinking.cleaned(files.read_json(files.find_config(model, revision)))
    copy = Path(tempfile.mkdtemp(dir=folder), Path(model).name or "draft")
    copy.mkdir()
    (copy / "config.json").write_text(json.dumps({**document, "torch_dtype": "float32"}))
    return str(copy)
