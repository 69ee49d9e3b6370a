"""The per-token table: `[tokens, rotary_dim]`, each row holding its cos and then its sin.

Each column is read at its own axis's position, so to a kernel MRoPE looks like plain RoPE.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from rope_shim.rotary.sections import axis_columns


def gather(
    cache: torch.Tensor,
    positions: torch.Tensor,
    sections: Sequence[int] | None = None,
    interleaved: bool = False,
    may_be_negative: bool = False,
) -> torch.Tensor:
    """Reads a rope's `cos_sin_cache`. With `sections`, 2-D positions are `[axes, tokens]`.

    It keeps no state and never looks at a value on the host, so a captured graph replays it.
    """
    # An embedding look-up is `index_select` for any shape of positions, without a reshape.
    # Only indexing, which is slower, counts a negative position from the end as vLLM's MRoPE does.
    rows = cache[positions] if may_be_negative else torch.embedding(cache, positions)
    if not sections or positions.ndim == 1:
        return rows.view(-1, cache.shape[1])
    halves = torch.unflatten(rows, -1, (2, cache.shape[1] // 2))
    for axis, columns in enumerate(axis_columns(sections, interleaved), 1):
        halves[0, ..., columns] = halves[axis, ..., columns]
    return rows[0]
