"""Leaves a DFlash draft the pairing that it was trained with, in place of its target's."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("dflash_target_rope_is_neox_style")
    def not_the_targets(original: Function, *args: Any, **kwargs: Any) -> None:
        if original(*args, **kwargs) is False:
            target.acted(changes_keys=False)
