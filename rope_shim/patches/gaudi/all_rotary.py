"""Runs every plain rope and MRoPE on our back end, which never uses the vendor's prepared rows."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.gaudi import kernel_callers
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.gaudi import _backend


def apply(target: Target) -> None:
    def check_kernel(call: Call) -> None:
        call.then(_backend.prepare)
        call.acted(changes_keys=False)

    on_get_rope(target, check_kernel, Phase.DEVICE)
    apply_to_classes(target)


def apply_to_classes(target: Target) -> None:
    def on_backend(original: Function, *args: Any, **kwargs: Any) -> Any:
        return _backend.on_backend(*args, **kwargs)

    # The plugin's DeepSeek class also reshapes the key for its attention.
    for path in kernel_callers(target.module, without=("Deepseek",)):
        target.wrap(path)(on_backend)
