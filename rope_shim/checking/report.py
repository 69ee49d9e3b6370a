"""Takes a model through every step of `check`, and gives what was found as JSON."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rope_shim.checking import blame, culprits
from rope_shim.checking.differences import DIFFERENCES
from rope_shim.checking.draft.comparison import Draft, DraftCheck, check_draft
from rope_shim.checking.draft.request import Request
from rope_shim.checking.logprobs import miniature as for_engine
from rope_shim.checking.read import rope_settings, serve_line, speculators
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.checking.result import DRAFT, Comparison, Fault, NotCompared, Result
from rope_shim.checking.scores import memory, trainers
from rope_shim.checking.scores.comparison import ModelComparison
from rope_shim.checking.scores.miniature import Miniature, Refused
from rope_shim.checking.towers.comparison import TowerComparison
from rope_shim.compat import features, plugins
from rope_shim.core.errors import describe_whole
from rope_shim.harness import vendors, world

Progress = Callable[[str], None]
_TOWER = re.compile(r"(vision|visual|image|video|audio|speech|talker)\w*(config|encoder)|visual")


def report_on(
    words: Sequence[str], folder: Path, progress: Progress, engine_tokens: int | None = None
) -> dict[str, Any]:
    """With `engine_tokens`, its `engine` is the plan for that run, or why there can be none."""
    vendors.register_ropes()
    vendors.keep_tables_on_cpu()
    with world.alone_on_cpu() as bare_config:
        line = serve_line.read(words)
        progress("building a miniature in transformers")
        miniature = miniature_of(line, folder, bare_config)
        report = {"model": line.model, **judge(miniature, progress)}
        return {**report, "engine": engine_tokens and plan_for_engine(miniature, engine_tokens)}


def miniature_of(line: ServeLine, folder: Path, bare_config: Any) -> Miniature:
    model = Model.read(line, features.prefers_mistral_format())
    if for_target := speculators.line_for_target(model):
        model = Model.read(for_target, features.prefers_mistral_format())
    return Miniature(model, folder, bare_config)


def plan_for_engine(miniature: Miniature, tokens: int) -> dict[str, Any] | str:
    try:
        return asdict(for_engine.write(miniature, tokens))
    except NotCompared as reason:
        return str(reason)


def judge(miniature: Miniature, progress: Progress) -> dict[str, Any]:
    draft, left_out = _whole_line(miniature, progress)
    comparison, tower = ModelComparison(miniature), _tower_of(miniature)

    def run() -> Result:
        result = comparison.run()
        return _with(result, tower.run()) if tower and result.ropes else result

    found = culprits.both_ways(run, lambda how: progress(f"running the miniature {how}"))
    cures = culprits.switches_that_cure(run) if found.patched.faults else []
    saved = 0
    with suppress(NotCompared, blame.RopeFailure):
        saved = memory.bytes_saved(miniature) if memory.CUTTER in found.acted else 0

    stock = _as_served(_with(found.stock, draft.stock if draft else Draft()))
    patched = _as_served(_with(found.patched, draft.patched if draft else Draft()))
    sides = {"stock": stock, "patched": patched}
    tower_kind = tower.kind if tower and found.patched.ropes else None
    on_stock = [each for each in stock.unchecked if each not in patched.unchecked]
    reasons = [*patched.unchecked, *(f"on stock vLLM, {each}" for each in on_stock)]
    return {
        **{side: result.verdict for side, result in sides.items()},
        "comparison": patched.method,
        "max_model_len": miniature.served_length,
        "positions": miniature.positions,
        "ropes": [
            {
                "layers": layer,
                "type": spec.kind + (" with MRoPE" if spec.axes else ""),
                "head_size": spec.head_size,
                "rotary_dim": spec.width,
                **{side: _as_json(result.ropes.get(layer)) for side, result in sides.items()},
            }
            for layer, spec in miniature.specs.items()
            if layer in patched.ropes
        ],
        "faults": {side: list(map(asdict, result.faults)) for side, result in sides.items()},
        "cures": cures,
        "patches": list(dict.fromkeys([*found.matter, *(draft.patches if draft else ())])),
        "disagreements": trainers.disagreements(miniature),
        "table_bytes_saved": saved,
        "mtp": draft and {"stock": draft.stock.missed, "patched": draft.patched.missed},
        "tower_compared": None if any(" tower: " in e for e in patched.left_out) else tower_kind,
        "draft_compared": draft.compared if draft else (),
        "unchecked_because": reasons,
        "not_checked": [
            *reasons,
            *patched.left_out,
            *left_out,
            *_never_run(miniature.model, bool(draft), tower_kind),
        ],
    }


def _whole_line(miniature: Miniature, progress: Progress) -> tuple[DraftCheck | None, list[str]]:
    """The draft, and what was left out. Raises `Refused` if the server would not start."""
    request = Request(miniature.model, miniature.folder)
    try:
        config = request.config()
    except Exception as error:
        said = request.in_users_words(describe_whole(error))
        if re.search("same vocab", said):  # vLLM's own test of whether a draft model fits
            misfit = Draft(faults=(Fault(DRAFT, f"it does not fit the target: {said}"),))
            return DraftCheck(misfit, misfit), []
        if not blame.is_this_machines(error):
            raise Refused(said) from None
        why = f"vLLM could not make the engine's whole config here: {said}"
        draft = DraftCheck.unchecked(why) if miniature.model.line.speculation else None
        return draft, [f"whether the other flags go together: {why}"]
    return check_draft(request, config, miniature, progress), []


def _tower_of(miniature: Miniature) -> TowerComparison | None:
    with suppress(NotCompared):
        return TowerComparison(miniature) if miniature.whole.is_multimodal_model else None
    return None


def _with(target: Result, part: Draft | Result) -> Result:
    return replace(
        target,
        faults=target.faults + part.faults,
        unchecked=target.unchecked + part.unchecked,
        left_out=target.left_out + part.left_out,
    )


def _as_served(result: Result) -> Result:
    """What is right or wrong with vLLM's own model says nothing of a plugin's."""
    for name in (each for each in plugins.WITH_OWN_MODELS if plugins.installed(each, "")):
        why = f"the model that {name} serves, which may not be vLLM's"
        return replace(result, faults=(), unchecked=(why, *result.unchecked))
    return result


def _never_run(model: Model, has_draft: bool, tried_tower: str | None) -> Iterator[str]:
    parts = {**model.meant, **(model.meant.get("thinker_config") or {}), **model.document}
    towers = (_TOWER.search(key) for key, each in parts.items() if isinstance(each, dict))
    for kind in dict.fromkeys(found[1] or "visual" for found in towers if found):
        if kind != tried_tower:
            yield f"the {kind} tower, and any rope in it"
    if model.document.get("auto_map"):
        yield "the model's remote code, which vLLM may need --trust-remote-code for"
    if rope_settings.declares_mtp(model.text) and not has_draft:
        yield "the MTP layers, since the line asks for no draft"


def _as_json(found: Comparison | None) -> dict[str, Any]:
    found = found or Comparison(False, failure="not compared")
    return {
        "right": found.right,
        "worst_error": found.worst if found.errors else None,
        "failure": found.failure or None,
        "differences": {
            each.id: each.summary for each in DIFFERENCES if each.id in found.differences
        },
        "errors": found.errors,
    }
