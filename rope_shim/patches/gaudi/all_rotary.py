"""Runs every plain rope and MRoPE on our back end, which never uses the vendor's prepared rows."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.gaudi import kernel_callers
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.gaudi import _backend
from rope_shim.probing import Finding, in_vllm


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


@in_vllm("all")
def probe() -> Finding:
    """A float32 table, by which the vendor's path turns a bfloat16 query into float32."""
    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import gaudi, testbed

    rope = gaudi.make_rope(gaudi.LINEAR)
    positions = testbed.spread_positions(100, 2, 3)
    query = testbed.noise(2, 3, 2 * gaudi.HEAD_SIZE).to(torch.bfloat16)
    got, _ = rope(positions, query, query.clone())
    if got.dtype != query.dtype:
        return Finding.check(False, f"a {query.dtype} query came back as {got.dtype}")
    want = reference.rotate(query, positions, gaudi.FREQS / 2, gaudi.HEAD_SIZE)
    return Finding.measured(reference.relative_error(got, want), limit=0.02)
