"""The job that builds and compares the miniatures, inside a child process."""

from __future__ import annotations

import importlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rope_shim.checking import culprits, serve_line
from rope_shim.checking.limits import BadInput
from rope_shim.checking.subject import Subject
from rope_shim.probing.process import Send


def run(request: dict[str, Any], send: Send) -> None:
    send(progress="importing vLLM")
    importlib.import_module("vllm.config")
    importlib.import_module("vllm.platforms")
    try:
        send(**_answer(request, Path(request["folder"]), lambda step: send(progress=step)))
    except BadInput as error:
        send(bad_input=str(error))


def _answer(request: dict[str, Any], folder: Path, progress: Any) -> dict[str, Any]:
    from rope_shim.checking import draft_check
    from rope_shim.checking.by_model import ModelComparison
    from rope_shim.checking.drafts import Draft
    from rope_shim.compat import features
    from rope_shim.probing.fixtures import vendors, world

    vendors.register_ropes()
    vendors.keep_tables_on_cpu()
    with world.alone_on_cpu() as vllm_config:
        line = serve_line.read(request["model"], request["flags"], request["options"])
        subject = Subject.read(request["model"], line, features.prefers_mistral_format())
        progress("building a miniature in transformers")
        comparison = ModelComparison(subject, vllm_config, folder)
        stock, patched, matter = culprits.both_ways(
            comparison.run, lambda how: progress(f"running the miniature {how}")
        )
        cures = culprits.switches_that_cure(comparison.run) if patched.faults else []
        progress("looking at the draft")
        draft = draft_check.run(request["model"], subject, comparison, folder)
    sides = {"stock": stock, "patched": patched}
    return {
        **{
            side: draft_check.verdict(result.verdict, draft.sides.get(side), bool(line.speculative))
            for side, result in sides.items()
        },
        "comparison": patched.method,
        "max_model_len": comparison.served_length,
        "positions": comparison.positions,
        "ropes": [
            {
                "layers": layer,
                "type": spec.kind + (" with MRoPE" if spec.axes else ""),
                "head_size": spec.head_size,
                "rotary_dim": spec.width,
                **{side: _as_json(result.ropes.get(layer)) for side, result in sides.items()},
            }
            for layer, spec in comparison.specs.items()
            if layer in patched.ropes
        ],
        "faults": {
            side: list(map(asdict, result.faults + draft.sides.get(side, Draft()).faults))
            for side, result in sides.items()
        },
        "cures": cures,
        "patches": [*matter, *draft.patches],
        "mtp": {side: each.missed for side, each in draft.sides.items()} or None,
        "unchecked_because": patched.unchecked,
        "not_checked": [*patched.unchecked, *patched.left_out, *draft.left_out],
    }


def _as_json(found: Any) -> dict[str, Any]:
    from rope_shim.checking.compare import Comparison
    from rope_shim.checking.differences import DIFFERENCES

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
