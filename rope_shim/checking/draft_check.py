"""Decides which draft a serve line has, and checks it stock and patched."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from rope_shim.checking import config, culprits, drafts, miniature, source
from rope_shim.checking.by_model import ModelComparison
from rope_shim.checking.diagnosis import Fault
from rope_shim.checking.draft_weights import unrecognised_weights
from rope_shim.checking.drafts import DRAFT, NO_WEIGHTS, Draft
from rope_shim.checking.limits import BadInput
from rope_shim.checking.subject import Subject
from rope_shim.core import manifest
from rope_shim.core.patch import FIX
from rope_shim.probing.switches import switched_off


@dataclass(frozen=True)
class DraftCheck:
    sides: dict[str, Draft] = field(default_factory=dict)  # empty if there is no draft
    patches: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


def run(model: str, subject: Subject, comparison: ModelComparison, folder: Path) -> DraftCheck:
    speculative = dict(subject.line.speculative or {})
    method, left_out = str(speculative.get("method") or ""), []
    if not (
        speculative.get("model") or method.endswith("mtp") or config.declares_mtp(subject.text)
    ):
        return DraftCheck()
    if speculative and not (speculative.get("model") or method.endswith("mtp")):
        return DraftCheck()  # n-grams, say
    if not speculative:  # some faults show only from the second step
        speculative["num_speculative_tokens"] = 2
    holder, revision = speculative.get("model") or model, subject.line.revision
    if holder != model:
        revision = speculative.get("revision")
        speculative["model"] = _small_copy(holder, revision, folder)
    else:
        speculative.pop("model", None)
    try:
        names = source.weight_names(holder, revision)
    except BadInput as error:
        names, left_out = None, [f"the MTP weights: {error}"]

    def observe() -> Draft:
        try:
            target, ropes = comparison.target()
        except Exception:
            return Draft(left_out=("the draft, since its target could not be built",))
        found = drafts.judge(target, ropes, speculative, names)
        if names and found.missed is not None and holder == model:  # `rot.weight` has no layer
            known = unrecognised_weights(subject.meant, names) or ()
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


def verdict(of_target: str, draft: Draft | None, is_speculating: bool) -> str:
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
    document = miniature.cleaned(source.read_json(source.find_config(model, revision)))
    copy = Path(tempfile.mkdtemp(dir=folder), Path(model).name or "draft")
    copy.mkdir()
    (copy / "config.json").write_text(json.dumps({**document, "torch_dtype": "float32"}))
    return str(copy)
