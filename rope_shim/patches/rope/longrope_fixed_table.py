"""Chooses LongRoPE's table once, from `max_model_len`, as later releases do."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.rope import examples, longrope
from rope_shim.patches.rope.calls import Call, on_get_rope
from rope_shim.probing import Finding
from rope_shim.rotary.scaling import TRAINED


def apply(target: Target) -> None:
    longrope.require_stock_forward(target)
    on_get_rope(target, _key_by_length)

    @target.wrap(f"{longrope.CLASS}.__init__")
    def choose(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        trained = releases.arguments(original, rope, *args, **kwargs)[TRAINED]
        length = longrope.served_length()
        rope._use_long_table = None if length is None else length > trained
        original(rope, *args, **kwargs)

    @target.wrap(f"{longrope.CLASS}.forward")
    def one_table(
        original: Function,
        rope: Any,
        positions: Any,
        query: Any,
        key: Any = None,
        offsets: Any = None,
    ) -> Any:
        if not getattr(rope, "_use_long_table", None):
            return original(rope, positions, query, key, offsets)
        return longrope.with_table(original, rope, 1, positions, query, key, offsets)


def _key_by_length(call: Call) -> None:
    """A second engine in this process may serve another length, and must not get this rope."""
    if call.spec.kind == "longrope":
        call.amend({"served_length": longrope.served_length()})


@testbed.vllm_context()
def probe() -> Finding:
    spec, errors = examples.LONGROPE, []
    for length in (spec.trained, spec.max_position):
        with examples.serving(length):
            rope = examples.build(spec)
        errors.append(examples.error(rope, spec, torch.arange(8, 24), length))
    return Finding.measured(max(errors))
