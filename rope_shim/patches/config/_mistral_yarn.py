"""Says "no magnitude", as `apply_scale: false` in `params.json` does, in the words of a release."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config._settings import NEW, OLD


def add_when_unscaled(target: Target, settings: dict[str, Any]) -> None:
    @target.wrap("_remap_mistral_yarn_args")
    def remapped(original: Function, params: dict[str, Any]) -> Any:
        is_unscaled = not (params.get("yarn") or {}).get("apply_scale", True)
        config = original(params)
        if is_unscaled:
            (config.get(NEW) or config[OLD]).update(settings)
            target.acted(changes_keys=True, what="YaRN's magnitude removed")
        return config
