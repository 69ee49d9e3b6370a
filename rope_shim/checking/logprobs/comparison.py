"""The job that scores the engine's answers in transformers, inside a child process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch

from rope_shim.checking.logprobs import limits
from rope_shim.checking.logprobs.limits import Finding, Row
from rope_shim.checking.logprobs.plan import (
    CACHE,
    DECODE,
    DRAFT,
    DRAFT_CACHE,
    IMAGE,
    LONG,
    STEPS,
    VIDEO,
    Answer,
    Plan,
)
from rope_shim.checking.logprobs.reference import FAULT, Reading, Reference
from rope_shim.checking.result import NotCompared
from rope_shim.harness.process import Send

_DRAFTS = (DRAFT, DRAFT_CACHE)
Outcomes = dict[str, dict[str, Any]]  # by step


def run(request: dict[str, Any], send: Send) -> None:
    plan = Plan(**request["plan"])
    reference = cache(lambda *types: Reference(plan, *types))
    for side, served in request["sides"].items():
        steps = {step: [Answer(**a) for a in each] for step, each in served["answers"].items()}
        types = (served["settings"][key] for key in ("dtype", "kv_cache_dtype"))
        try:
            outcomes = judge(reference(*types), steps, partial(send, progress=side))
        except NotCompared as reason:
            outcomes = {step: {"unchecked": str(reason)} for step in steps}
        send(side=side, outcomes=outcomes)
    send(done=True)


def judge(reference: Reference, steps: Mapping[str, list[Answer]], tick: Any) -> Outcomes:
    """Under the reading of the config with which the engine passes the most steps in a row."""
    found = []
    for reading in reference.readings:
        outcomes: Outcomes = {}
        rows = {}
        for step in steps:
            tick()
            try:
                rows[step] = _rows_of(reference, reading, steps, step)
            except NotCompared as reason:
                outcomes[step] = {"unchecked": str(reason)}
        findings = {
            step: limits.judge(each, _worst_noise(rows, step)) for step, each in rows.items()
        }
        outcomes.update(
            {step: _outcome(each, reading, reference) for step, each in findings.items()}
        )
        wrong = [each.error for each in findings.values() if each.first_wrong is not None]
        if not wrong:
            return outcomes
        passed = [outcomes.get(step, {}).get("first_wrong") is None for step in STEPS]
        found.append(((-passed.index(False), sum(wrong)), outcomes))
    return min(found, key=lambda each: each[0])[1]


def _worst_noise(rows: Mapping[str, list[list[Row]]], step: str) -> float:
    """The draft's is another than the target's."""
    alike = (each for name, each in rows.items() if (name in _DRAFTS) == (step in _DRAFTS))
    return max(row.noise for requests in alike for each in requests for row in each)


def _rows_of(
    reference: Reference, reading: Reading, steps: Mapping[str, list[Answer]], step: str
) -> list[list[Row]]:
    kind = step if step in (IMAGE, VIDEO) else ""
    requests = []
    for answer in steps[step]:
        tokens = answer.tokens
        if step in (LONG, CACHE) and DECODE in steps:  # one pass over the longest serves for all
            tokens = reference.covering(answer.tokens, steps[DECODE][0].tokens)
        passes = (reference.logprobs(how, reading, tokens, kind) for how in reference.WAYS)
        if step in _DRAFTS:
            passes = (reference.draft_logprobs(how, reading, answer) for how in reference.WAYS)
        requests.append(_rows(answer, *passes))
    is_pooled = step in (CACHE, *_DRAFTS)  # each request has only a row or two
    return [sorted(row for each in requests for row in each)] if is_pooled else requests


def _rows(answer: Answer, exact: Any, rounded: Any, faulty: Any) -> list[Row]:
    sizes = torch.tensor([len(row) for row in answer.rows])
    numbers = torch.arange(len(sizes)).repeat_interleave(sizes)
    pairs: Sequence[Any] = [pair for row in answer.rows for pair in row]
    where = torch.tensor(answer.positions)[numbers], torch.tensor([token for token, _ in pairs])
    if where[1].min() < 0 or where[1].max() >= exact.shape[1]:
        raise NotCompared("the engine gave log-probs for tokens that the miniature does not have")
    seen = (torch.tensor([value for _, value in pairs]), rounded[where], faulty[where])
    sums = (torch.zeros(len(sizes)).index_add(0, numbers, (v - exact[where]).abs()) for v in seen)
    return list(map(Row, answer.positions, *((each / sizes).tolist() for each in sums)))


def _outcome(finding: Finding, reading: Reading, reference: Reference) -> dict[str, Any]:
    outcome = {**vars(finding), "differences": reading[0]}
    # How a kernel quantises is its own affair, so that limit counts only where it is tight.
    if not finding.could_fail and (finding.first_wrong is None or reference.is_quantised):
        outcome["unchecked"] = (
            f"it might have missed a fault: where {FAULT}, the error is {finding.planted:.2g}, "
            f"and the limit is {finding.limit:.2g}"
        )
    return outcome
