"""Which patches have really changed the model, as against merely being in place."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# On vLLM's `ModelConfig`, which reaches every worker and is never saved. The model's own config is.
_CARRIED = "_rope_shim_acts"


@dataclass(frozen=True)
class Act:
    changes_keys: bool = False  # those that go into the KV cache
    what: frozenset[str] = frozenset()  # in words, for the server's line
    values: frozenset[str] = frozenset()  # what a stored key or graph now depends on

    def __or__(self, other: Act) -> Act:
        return Act(
            self.changes_keys or other.changes_keys,
            self.what | other.what,
            self.values | other.values,
        )


class Acts:
    """What each patch has done to the model that is being built. Recording never raises."""

    def __init__(self) -> None:
        self._on_model: dict[str, Act] = {}
        # vLLM keeps its ropes for the next model, which then runs none of their constructors.
        self._on_ropes: weakref.WeakKeyDictionary[Any, dict[str, Act]]
        self._on_ropes = weakref.WeakKeyDictionary()
        self._aside: ContextVar[dict[str, Act] | None] = ContextVar("acts set aside", default=None)

    def record(self, acts: Mapping[str, Act], rope: Any = None) -> None:
        aside = self._aside.get()
        _merge(self._on_model if aside is None else aside, acts)
        if rope is not None:
            with suppress(TypeError):  # a plugin's rope need be no object that can be a weak key
                _merge(self._on_ropes.setdefault(rope, {}), acts)

    @contextmanager
    def set_aside(self) -> Iterator[dict[str, Act]]:
        """Yields what is recorded inside, which counts only if the caller then records it."""
        acts: dict[str, Act] = {}
        token = self._aside.set(acts)
        try:
            yield acts
        finally:
            self._aside.reset(token)

    def on_rope(self, rope: Any) -> dict[str, Act]:
        """What was done to this rope, perhaps for an earlier model."""
        with suppress(TypeError):
            return self._on_ropes.get(rope, {})
        return {}

    def send(self, acts: Mapping[str, Act], model_config: Any) -> None:
        """A config is read in the front end, long before a worker builds its model."""
        self.record(acts)
        if acts:
            with suppress(TypeError):
                _merge(vars(model_config).setdefault(_CARRIED, {}), acts)

    def receive(self, model_config: Any) -> None:
        self.record(getattr(model_config, "__dict__", {}).get(_CARRIED, {}))

    def start_model(self) -> None:
        self._on_model = {}

    def forget(self, patch_id: str) -> None:
        self._on_model.pop(patch_id, None)

    def of(self, patch_id: str) -> Act | None:
        return self._on_model.get(patch_id)

    def values(self) -> list[tuple[str, list[str]]]:
        """In an order that is the same in every process."""
        return sorted(
            (each, sorted(act.values)) for each, act in self._on_model.items() if act.values
        )


def _merge(record: dict[str, Act], acts: Mapping[str, Act]) -> None:
    for patch_id, act in list(acts.items()):
        record[patch_id] = record.get(patch_id, Act()) | act
