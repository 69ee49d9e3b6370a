"""Finds the layer that is asking for a rope, and its config, since `get_rope` is told neither."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

_TOWER = re.compile(r"vision|visual|audio|speech|siglip|vit(?![a-z])|whisper|tokenizer", re.I)
_OURS = ("rope_shim.compat", "rope_shim.core", "rope_shim.host", "rope_shim.patches", "functools")
_MODEL_HOMES = ("vllm.model_executor.models.", "vllm.models.")
_DEPTH = 5  # calls between a layer that holds its config and `get_rope`


@dataclass(frozen=True)
class Caller:
    layer: Any  # the module under construction, or None for a plain function
    config: Any
    values: dict[str, Any]  # the local variables, the nearest function's first
    home: str  # the nearest one's module

    @property
    def is_vllms_own(self) -> bool:
        return self.home.startswith(_MODEL_HOMES)

    @property
    def site(self) -> type | None:
        """The class of vLLM's whose code made the call. The layer may be of a subclass."""
        classes = type(self.layer).__mro__ if self.is_vllms_own else ()
        return next((each for each in classes if each.__module__ == self.home), None)

    def is_one_of(self, *class_names: str) -> bool:
        return getattr(self.site, "__name__", None) in class_names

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

    @property
    def _prefix(self) -> str:
        return str(self.values.get("prefix") or "")


def find_caller() -> Caller | None:
    """Ask it inside the door to `get_rope`. None if no config lies within a few calls."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    # Up to the door, and on past the wrappers round it, any of which may be a private patch's.
    for landmark in ("_door", "front"):
        while frame and not (frame.f_code.co_name == landmark and _home(frame).startswith(_OURS)):
            frame = frame.f_back
    values: dict[str, Any] = {}
    while frame and len(frames) < _DEPTH:
        if not _home(frame).startswith(_OURS):
            frames.append(frame)
            values = {**frame.f_locals, **values}
            layer = values.get("self")
            for config in (values.get("config"), getattr(layer, "__dict__", {}).get("config")):
                if hasattr(config, "__dict__") and not hasattr(config, "model_config"):
                    return Caller(layer, config, values, _home(frames[0]))
        frame = frame.f_back
    return None


def _home(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
