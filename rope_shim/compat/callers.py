"""Finds the layer that is asking for a rope, and its config, since `get_rope` is told neither.

Hundreds of constructors call `get_rope`, each in its own way. Looking up the stack, once for each
layer at start-up, spares a patch for each of them.
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

_TOWER = re.compile(r"vision|visual|audio|speech|siglip|vit(?![a-z])|whisper|tokenizer", re.I)
_OURS = ("rope_shim.compat", "rope_shim.core", "rope_shim.host", "rope_shim.patches", "functools")
_MODEL_HOMES = ("vllm.model_executor.models.", "vllm.models.")


@dataclass(frozen=True)
class Caller:
    layer: Any  # the module under construction, or None for a plain function
    config: Any
    values: dict[str, Any]  # the local variables, the nearest function's first
    codes: tuple[CodeType, ...]  # from the call up to the function that holds the config
    home: str  # the nearest one's module

    @property
    def is_vllms_own(self) -> bool:
        return self.home.startswith(_MODEL_HOMES)

    @property
    def is_tower(self) -> bool:
        """Whether it serves images or sound, whose positions are not the prompt's."""
        names = (type(self.layer).__name__, type(self.config).__name__, self._prefix)
        return any(map(_TOWER.search, names))

    @property
    def layer_type(self) -> str | None:
        numbers = re.findall(r"\.(\d+)(?:\.|$)", self._prefix)
        types = getattr(self.config, "layer_types", None) or ()
        return types[int(numbers[0])] if numbers and int(numbers[0]) < len(types) else None

    def reads(self, *names: Any) -> bool:
        """Whether its code uses any of these attributes, or holds it as a constant."""
        return any(
            name in (*code.co_names, *code.co_consts) for code in self.codes for name in names
        )

    @property
    def _prefix(self) -> str:
        return str(self.values.get("prefix") or "")


def find_caller() -> Caller | None:
    """None if no config lies within a few calls."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _home(frame).startswith(_OURS):
        frame = frame.f_back
    values: dict[str, Any] = {}
    codes: list[CodeType] = []
    home = _home(frame) if frame else ""
    while frame and len(codes) < 5:
        if not _home(frame).startswith(_OURS):
            values = {**frame.f_locals, **values}
            codes.append(frame.f_code)
            layer = values.get("self")
            for config in (values.get("config"), getattr(layer, "__dict__", {}).get("config")):
                if hasattr(config, "__dict__") and not hasattr(config, "model_config"):
                    return Caller(layer, config, values, tuple(codes), home)
        frame = frame.f_back
    return None


def _home(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
