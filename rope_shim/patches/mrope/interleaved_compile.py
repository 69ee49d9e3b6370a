"""Keeps interleaved MRoPE's strided writes, which some builds garble, out of compiled graphs."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built


def apply(target: Target) -> None:
    target.wrap("apply_interleaved_rope")(_by_gather)
    acts_when_built(target, "MRotaryEmbedding", lambda rope: rope.mrope_interleaved)


def _by_gather(original: Function, table: Any, sections: Any) -> Any:
    if not torch.compiler.is_compiling():
        return original(table, sections)
    axes = [n % 3 if n < 3 * sections[n % 3] else 0 for n in range(table.shape[-1])]
    index = torch.tensor(axes, device=table.device).expand(1, *table.shape[1:])
    return table.gather(0, index)[0]
