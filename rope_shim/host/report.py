"""What the patches did to one model: for the log, the metrics and the KV stores."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from rope_shim.core.engine import Engine

if TYPE_CHECKING:
    from rope_shim.core.plan import Plan


@dataclass(frozen=True)
class Report:
    """Each field lists patches as "id vN"."""

    acted: tuple[str, ...] = ()
    changed_keys: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()  # private patches that do not say when they act
    failed: tuple[str, ...] = ()
    key_values: tuple[str, ...] = ()  # each followed by figures that the keys depend on

    @classmethod
    def of_this_process(cls, engine: Engine) -> Report:
        patches = {f"{p['id']} v{p['version']}": p for p in engine.status()["patches"]}

        def those(key: str, value: object) -> tuple[str, ...]:
            return tuple(label for label, patch in patches.items() if patch[key] == value)

        changed = those("changed_keys", True)
        acts = {label: engine.acts.of(patches[label]["id"]) for label in changed}
        values = (f"{label} {each}" for label, act in acts.items() if act for each in act.values)
        failed = those("state", "failed")
        return cls(those("acted", True), changed, those("acted", None), failed, (*sorted(values),))

    @classmethod
    def merged(cls, texts: Iterable[str]) -> Report:
        """From several workers' `as_text`. Pipeline stages hold different parts of a model."""
        reports = [json.loads(text) for text in texts]
        return cls(*(tuple(sorted({p for r in reports for p in r[key]})) for key in asdict(cls())))

    def as_text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def may_have_changed_keys(self) -> list[str]:
        return sorted({*self.changed_keys, *self.unknown})

    @property
    def salt(self) -> str:
        """Empty unless the keys may differ from stock's.

        It takes the patches' versions and figures, and not their code, so a new shim that computes
        the same keys stays compatible with the old one.
        """
        said = " ".join([*self.may_have_changed_keys, *self.key_values])
        return said and hashlib.sha256(said.encode()).hexdigest()[:16]


def sentence(report: Report, engine: Engine) -> str:
    changes = []
    for label in report.acted:
        act = engine.acts.of(label.partition(" ")[0])
        notes = [", ".join(sorted(act.what))] if act and act.what else []
        notes += ["changes cached keys"] if label in report.changed_keys else []
        changes.append(f"{label} ({'; '.join(notes)})" if notes else label)
    parts = [f"this model was changed by {', '.join(changes)}"] if changes else []
    if report.unknown:
        parts.append(f"this model may have been changed by {', '.join(report.unknown)}")
    said = "; ".join(parts) or "no patch changed this model"
    return ". ".join(filter(None, [said, engine.plan.guess, _missed(engine.plan)]))


def _missed(plan: Plan) -> str:
    """A patch that is not applied cannot be asked, but one for another model hooks other code."""
    hooking = [
        patch_id
        for patch_id in plan.left_out
        if any(hook.module in sys.modules for hook in plan.predictions[patch_id].patch.hooks)
    ]
    return f"This model uses code that {', '.join(hooking)} would patch" if hooking else ""
