"""One rope, as a fix sees it. The reference has a reading of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TRAINED = "original_max_position_embeddings"


@dataclass(frozen=True)
class RopeSpec:
    head_size: int
    width: int  # how many of a head's dimensions turn
    max_position: int
    theta: float
    neox: bool  # pairs each dimension with the one half a width on, and not with its neighbour
    settings: Mapping[str, Any]  # `rope_parameters`, or `rope_scaling`

    def get(self, name: str, default: Any = None) -> Any:
        """A null counts as not given."""
        return default if self.settings.get(name) is None else self.settings[name]

    @property
    def kind(self) -> str:
        return str(self.get("rope_type", "default"))

    @property
    def is_dynamic(self) -> bool:
        """With `alpha`, the base is fixed in spite of the type's name."""
        return self.kind == "dynamic" and not self.get("alpha")

    @property
    def trained(self) -> int:
        return int(self.get(TRAINED) or self.max_position)

    @property
    def factor(self) -> float:
        given = self.get("factor")
        return self.max_position / self.trained if given is None else float(given)
