"""Gives HunYuan-VL its four axes back, which transformers 5 saves under the names of MRoPE."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import NEW, OLD


def apply(target: Target) -> None:
    @target.wrap("get_config")
    def with_axes(original: Function, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        if config.model_type != "hunyuan_vl":
            return config
        for part in _parsed.language_parts(config):
            for settings in filter(None, map(vars(part).get, (NEW, OLD))):
                if "mrope_section" in settings and settings.get("alpha"):
                    settings["xdrope_section"] = settings.pop("mrope_section")
                    settings.update(rope_type="xdrope", type="xdrope")
                    part.rope_scaling = settings  # where the runner looks
                    target.acted(changes_keys=True, what="XD-RoPE for MRoPE")
        return config
