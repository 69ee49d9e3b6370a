"""Leaves the ends of YaRN's ramp unrounded for a rope whose settings say `truncate: false`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.get_rope import Call, Phase, being_built, on_get_rope
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.rotary import scaling
from rope_shim.rotary.spec import RopeSpec


def honour_truncate(
    target: Target, kind: str, amend: Callable[[Call], None] = lambda call: None
) -> None:
    """It uses `on_get_rope`, so whatever else the patch does there goes in `amend`."""

    def is_unrounded(spec: RopeSpec | None) -> bool:
        return spec is not None and spec.kind == kind and not spec.get("truncate", True)

    def note(call: Call) -> None:
        amend(call)
        if is_unrounded(call.spec):
            call.acted(changes_keys=True, what="YaRN's ramp left unrounded")

    on_get_rope(target, note, Phase.MATHS)

    @target.wrap(features.yarn_ramp_function(target.module))
    def unrounded(original: Function, *args: Any, **kwargs: Any) -> Any:
        if not is_unrounded(being_built()):
            return original(*args, **kwargs)
        fast, slow, width, theta, trained, *_ = arguments(original, *args, **kwargs).values()
        return scaling.unrounded_ramp(fast, slow, width, theta, trained)
