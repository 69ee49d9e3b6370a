"""For a rope whose parent's device methods do other maths, or take other arguments."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target

DEVICE_METHODS = ("forward_cpu", "forward_hip", "forward_xpu")


def use_torch_path(target: Target, class_name: str) -> None:
    """Sends each device method that the class only inherits to its own `forward_native`."""

    def native(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        return rope.forward_native(*args, **kwargs)

    own = vars(getattr(target.module, class_name))
    for method in DEVICE_METHODS:
        if method not in own:
            target.wrap(f"{class_name}.{method}")(native)


def dispatched_to(rope: Any) -> str:
    """The name of the method that vLLM chose for this rope as it was built."""
    return str(getattr(getattr(rope, "_forward_method", None), "__name__", ""))
