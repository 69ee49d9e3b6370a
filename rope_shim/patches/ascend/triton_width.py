"""Hands vllm-ascend's Triton rope its cos and sin, where it would find the wrong ones by itself.

In a table's row it looks for the sines at half the width, rounded up to a power of two.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat.ascend import has_triton, plain_class_names
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches.ascend import _diversion


def apply(target: Target) -> None:
    _diversion.require_chip(on_310p=False)
    if not has_triton(target.module):
        raise StandDown("this install has no Triton")
    for name in plain_class_names(target.module):
        acts_when_built(
            target, name, lambda rope: _is_no_power_of_two(rope.rotary_dim), changes_keys=True
        )

    @target.wrap("rope_forward_triton")
    def with_rows(original: Function, *args: Any, **kwargs: Any) -> Any:
        table, positions = kwargs.get("cos_sin_cache"), kwargs.get("positions")
        if table is not None and positions is not None and _is_no_power_of_two(table.shape[-1]):
            cos, sin = table.index_select(0, positions).chunk(2, dim=-1)
            kwargs.update(cos=cos, sin=sin, cos_sin_cache=None, positions=None)
        return original(*args, **kwargs)


def _is_no_power_of_two(width: int) -> bool:
    return bool(width & (width - 1))
