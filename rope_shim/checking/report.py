"""Takes a model through every step of `check`, and gives what was found as JSON."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rope_shim.checking import culprits
from rope_shim.checking.differences import DIFFERENCES
from rope_shim.checking.draft.comparison import check_draft, verdict_with_draft
from rope_shim.checking.draft.loading import Draft
from rope_shim.checking.read import serve_line
from rope_shim.checking.read.model import Model
from rope_shim.checking.result import Comparison
from rope_shim.checking.scores.comparison import ModelComparison
from rope_shim.checking.scores.miniature import Miniature
from rope_shim.compat import features
from rope_shim.harness import vendors, world


def report_on(request: dict[str, Any], progress: Callable[[str], None]) -> dict[str, Any]:
    vendors.register_ropes()
    vendors.keep_tables_on_cpu()
    with world.alone_on_cpu() as vllm_config:
        line = serve_line.read(request["model"], request["flags"])
        model = Model.read(request["model"], line, features.prefers_mistral_format())
        progress("building a miniature in transformers")
        miniature = Miniature(model, Path(request["folder"]))
        comparison = ModelComparison(miniature, vllm_config)
        stock, patched, matter = culprits.both_ways(
            comparison.run, lambda how: progress(f"running the miniature {how}")
        )
        cures = culprits.switches_that_cure(comparison.run) if patched.faults else []
        progress("looking at the draft")
        draft = check_draft(request["model"], miniature, vllm_config)
    sides = {"stock": stock, "patched": patched}
    return {
        **{
            side: verdict_with_draft(result.verdict, draft.sides.get(side), bool(line.speculative))
            for side, result in sides.items()
        },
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
