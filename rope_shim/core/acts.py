"""Which patches have really changed the model, as against merely being in place."""

from __future__ import annotations

import weakref
from typing import Any

MARK = "_rope_shim_acts"


class Acts:
    """For each patch that has acted, whether it changed the keys that go into the KV cache."""

    def __init__(self) -> None:
        self._on_model: dict[str, bool] = {}
        # vLLM keeps its ropes for the next model, which then runs none of their constructors.
        self._on_ropes: weakref.WeakKeyDictionary[Any, dict[str, bool]]
        self._on_ropes = weakref.WeakKeyDictionary()

    def record(self, patch_id: str, changes_keys: bool, rope: Any = None) -> None:
        records = [self._on_model]
        if rope is not None:
            records.append(self._on_ropes.setdefault(rope, {}))
        for record in records:
            record[patch_id] = changes_keys or record.get(patch_id, False)

    def reuse(self, rope: Any) -> None:
        """Counts what was done to this rope, perhaps for an earlier model, towards this one."""
        if rope in self._on_ropes:
            for patch_id, changes_keys in self._on_ropes[rope].items():
                self.record(patch_id, changes_keys)

    def mark(self, patch_id: str, changes_keys: bool, config: Any) -> None:
        """A config is read in the front end, long before a worker builds its model."""
        vars(config)[MARK] = {**vars(config).get(MARK, {}), patch_id: changes_keys}

    def take_marks(self, config: Any) -> None:
        for patch_id, changes_keys in getattr(config, MARK, {}).items():
            self.record(patch_id, changes_keys)

    def start_model(self) -> None:
        self._on_model = {}

    def forget(self, patch_id: str) -> None:
        self._on_model.pop(patch_id, None)

    def acted(self, patch_id: str) -> bool:
        return patch_id in self._on_model

    def changed_keys(self, patch_id: str) -> bool:
        return self._on_model.get(patch_id, False)
