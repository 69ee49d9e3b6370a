"""Leaves the global layers of a hybrid EXAONE 4.0 unrotated, as they were trained."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config._settings import LOCAL


def apply(target: Target) -> None:
    @target.wrap("Exaone4Attention.__init__")
    def unrotated(original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        config = arguments(original, layer, *args, **kwargs)["config"]
        if getattr(layer, "apply_all_layers", False) and LOCAL in config.layer_types:
            layer.apply_all_layers = False
            target.acted(changes_keys=True, what="no rope on the global layers")
