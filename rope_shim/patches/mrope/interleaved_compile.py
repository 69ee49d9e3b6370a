"""Keeps interleaved MRoPE's strided writes, which some builds garble, out of compiled graphs."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.probing import Finding, NotApplicable, in_vllm


def apply(target: Target) -> None:
    target.wrap("apply_interleaved_rope")(_by_gather)
    acts_when_built(target, "MRotaryEmbedding", lambda rope: rope.mrope_interleaved)


def _by_gather(original: Function, table: Any, sections: Any) -> Any:
    if not torch.compiler.is_compiling():
        return original(table, sections)
    axes = [n % 3 if n < 3 * sections[n % 3] else 0 for n in range(table.shape[-1])]
    index = torch.tensor(axes, device=table.device).expand(1, *table.shape[1:])
    return table.gather(0, index)[0]


@in_vllm()
def probe() -> Finding:
    from rope_shim.compat import features
    from rope_shim.probing.fixtures import testbed

    mrope = getattr(features.rotary_module(), "mrope", None)
    if not hasattr(mrope, "apply_interleaved_rope"):
        raise NotApplicable("this release has no interleaved MRoPE")

    def interleave(table: Any) -> Any:
        return getattr(mrope, "apply_interleaved_rope")(table, [24, 20, 20])  # noqa: B009

    table = testbed.noise(3, 8192, 64).bfloat16()
    torch.compiler.reset()
    share = float((torch.compile(interleave)(table) != interleave(table)).float().mean())
    return Finding.measured(share, 0, f"{share:.1%} of compiled values differ from eager ones")
