"""What the patches did to one model: for the log, the metrics and the KV cache's checks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from rope_shim.core.engine import Engine


@dataclass(frozen=True)
class Report:
    """Each field lists patches as "id vN"."""

    acted: tuple[str, ...] = ()
    changed_keys: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()  # private patches that do not say when they act

    @classmethod
    def of_this_process(cls, engine: Engine) -> Report:
        patches = engine.status()["patches"]

        def those(key: str, value: bool | None) -> tuple[str, ...]:
            return tuple(f"{p['id']} v{p['version']}" for p in patches if p[key] is value)

        return cls(those("acted", True), those("changed_keys", True), those("acted", None))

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

    def salted(self, digest: str) -> str:
        """One of vLLM's hex digests, unchanged unless the keys may differ from stock's.

        It takes the patches' versions and not their code, so a new shim that computes the same
        keys stays compatible with the old one.
        """
        if not self.may_have_changed_keys:
            return digest
        salt = " ".join(self.may_have_changed_keys)
        return hashlib.sha256(f"{digest} {salt}".encode()).hexdigest()[: len(digest)]

    def sentence(self) -> str:
        marked = [
            each + " (changes cached keys)" * (each in self.changed_keys) for each in self.acted
        ]
        parts = [f"this model was changed by {', '.join(marked)}"] if marked else []
        if self.unknown:
            parts.append(f"this model may have been changed by {', '.join(self.unknown)}")
        return "; ".join(parts) or "no patch changed this model"
