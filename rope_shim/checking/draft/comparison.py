"""Judges the draft, stock and patched."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rope_shim.checking import blame, culprits
from rope_shim.checking.draft import fit, trained_rope
from rope_shim.checking.draft.loading import Loading
from rope_shim.checking.draft.logits import LogitsComparison
from rope_shim.checking.draft.request import Request
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.weights import Weights
from rope_shim.checking.result import DRAFT, REFUSED, Fault, NotCompared
from rope_shim.checking.scores.miniature import Miniature
from rope_shim.compat import speculation
from rope_shim.core.errors import NotApplicable, describe_whole
from rope_shim.core.patch import FIX
from rope_shim.core.plan import make_plan
from rope_shim.core.settings import Settings
from rope_shim.harness import speculating

_READ_ALIKE = (
    "auto",
    "safetensors",
    "fastsafetensors",
    "instanttensor",
    "runai_streamer",
    "hf",
    "pt",
    "mistral",
)
_ABOUT_A_NAME = re.compile(
    r"KeyError|no module or parameter|not (been )?(initiali[sz]ed|loaded)|missing"
)
_NEVER_COMPARED = "the values of the draft's weights"


@dataclass(frozen=True)
class Draft:
    missed: tuple[str, ...] | None = None  # weights and parameters; None if that is not known
    faults: tuple[Fault, ...] = ()
    unchecked: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    was_run: bool = False


@dataclass(frozen=True)
class DraftCheck:
    stock: Draft
    patched: Draft
    patches: tuple[str, ...] = ()
    compared: tuple[str, ...] = ()

    @classmethod
    def unchecked(cls, why: str) -> DraftCheck:
        draft = Draft(unchecked=(f"the draft: {why}",))
        return cls(draft, draft)


def check_draft(
    request: Request, config: Any, miniature: Miniature, progress: Callable[[str], None]
) -> DraftCheck | None:
    """`config` is the request's, with the patches on. None if the line has no draft."""
    spec = config.speculative_config
    draft = getattr(spec, "draft_model_config", None)
    if draft is None or draft is spec.target_model_config:
        return None
    given = miniature.model.line.options.get("load_format", "auto")
    try:
        speculating.require_loader()
        if not speculation.of_draft(draft, config):
            raise NotApplicable(f"how {spec.method} loads is not known to check")
        if (load_format := getattr(given, "value", given)) not in _READ_ALIKE:
            raise NotApplicable(f"check cannot read weights as --load-format {load_format} does")
    except NotApplicable as reason:
        return DraftCheck.unchecked(str(reason))
    tensors: Weights | str
    try:
        tensors = request.add_weights(spec)
    except BadInput as error:
        tensors = str(error)
    logits = _logits_of(miniature) if speculation.is_mtp(spec) else None

    found = culprits.both_ways(
        lambda: _with_doubts(_with_logits(_observe(request, miniature, tensors), logits), request),
        lambda how: progress(f"loading the draft {how}"),
    )
    stock, unseen = found.stock, [] if found.stock.was_run else _unseen(found, miniature)
    if unseen and not stock.faults:
        why = f"what the draft computes, which {', '.join(unseen)} changes (see verify)"
        stock = replace(stock, unchecked=(*stock.unchecked, why))
    compared = ["where the draft's real loader puts its weights, and whether it fits the target"]
    compared *= found.patched.missed is not None
    if found.patched.was_run and isinstance(logits, LogitsComparison):
        steps = f"its first {logits.steps} steps" if logits.steps > 1 else "its first step"
        compared.append(f"a miniature draft's logits for {steps}, against transformers")
    return DraftCheck(stock, found.patched, (*found.matter, *unseen), tuple(compared))


def _logits_of(miniature: Miniature) -> LogitsComparison | NotCompared:
    try:
        return LogitsComparison(miniature)
    except NotCompared as reason:
        return reason


def _with_logits(draft: Draft, logits: LogitsComparison | NotCompared | None) -> Draft:
    if logits is None:
        return replace(draft, left_out=(*draft.left_out, "what the draft computes"))
    try:
        if isinstance(logits, NotCompared):
            raise logits
        return replace(draft, faults=draft.faults + logits.run(), was_run=True)
    except NotCompared as reason:
        return replace(draft, unchecked=(*draft.unchecked, f"what the draft computes: {reason}"))


def _with_doubts(draft: Draft, request: Request) -> Draft:
    with suppress(Exception):  # `_observe` has said why there is no config
        spec = request.config().speculative_config
        if not (speculation.is_mtp(spec) or speculation.is_whole_model(spec)):
            found = trained_rope.judge(request.document, spec.draft_model_config.hf_text_config)
            return replace(
                draft,
                faults=draft.faults + found.faults,
                unchecked=draft.unchecked + found.unchecked,
                left_out=draft.left_out + found.left_out,
            )
    return draft


def _unseen(found: culprits.BothWays, miniature: Miniature) -> list[str]:
    """The fixes that acted on the draft alone, and changed nothing that a load shows."""
    patches = {each.id: each for each in make_plan(Settings.read()).active}
    on_target = culprits.with_acts(lambda: _target(miniature))[1]
    own = [each for each in found.acted if each not in (*on_target, *found.matter)]
    return [each for each in own if patches[each].kind == FIX and patches[each].default]


def _target(miniature: Miniature) -> tuple[Any, list[Any]]:
    """Its model and ropes, as far as it can be built."""
    with suppress(Exception):
        model = miniature.in_vllm()
        model.build()
        return model.model, model.ropes
    return None, []


def _observe(request: Request, miniature: Miniature, tensors: Weights | str) -> Draft:
    try:
        config = request.config()
    except Exception as error:
        said = request.in_users_words(describe_whole(error))
        if blame.is_this_machines(error):
            return Draft(unchecked=(f"the draft: {said}",))
        return Draft(faults=(Fault(REFUSED, said),))
    target, ropes = _target(miniature)
    misfits = fit.misfits(config.speculative_config, target)
    faults = tuple(Fault(DRAFT, f"it does not fit the target: {each}") for each in misfits)
    if isinstance(tensors, str):
        return Draft(None, faults, (f"the draft's weights: {tensors}",))
    loading = Loading(config, tensors.has_shapes)
    left_out = [_NEVER_COMPARED]
    left_out += ["the shapes and types of its weights: only their names are at hand"] * (
        not tensors.has_shapes
    )
    try:
        complaints = loading.complaints(ropes)
    except Exception as error:
        said = request.in_users_words(describe_whole(error))[:600]
        if not _is_the_drafts(error, loading, tensors, target):
            return Draft(None, faults, (f"the draft: vLLM could not load it here: {said}",))
        return Draft(
            (said,), (*faults, Fault(DRAFT, f"it raises at load: {said}")), (), tuple(left_out)
        )
    if loading.not_shared:
        left_out.append(f"which embedding and head it ends up with: {loading.not_shared}")
    missed = tuple(name for each in complaints for name in each.names)
    return Draft(
        missed, (*faults, *(Fault(DRAFT, each.text) for each in complaints)), (), tuple(left_out)
    )


def _is_the_drafts(error: Exception, loading: Loading, tensors: Weights, target: Any) -> bool:
    """Whether a server would meet this error too."""
    if isinstance(error, NotApplicable) or blame.is_this_machines(error):
        return False
    if not loading.is_built:
        # Or else the family's constructor, or the format's, may be beyond the harness.
        return target is not None and not loading.is_quantised
    return tensors.has_shapes or bool(_ABOUT_A_NAME.search(describe_whole(error)))
