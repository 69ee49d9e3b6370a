"""The torch path: right on any device, and what every fused kernel is checked against."""

from __future__ import annotations

import torch


def rotate(table: torch.Tensor, vectors: torch.Tensor, head_size: int, neox: bool) -> torch.Tensor:
    """Turns `[tokens, heads * head_size]` by a per-token table, into a new tensor."""
    width = table.shape[1]
    cos, sin = table.unsqueeze(1).chunk(2, dim=-1)
    heads = torch.unflatten(vectors, 1, (-1, head_size))
    if neox:
        real, imag = heads[..., : width // 2], heads[..., width // 2 : width]
    else:
        real, imag = heads[..., 0:width:2], heads[..., 1:width:2]
    parts = [torch.addcmul(real * cos, imag, sin, value=-1), torch.addcmul(imag * cos, real, sin)]
    if not neox:
        parts = [torch.stack(parts, dim=-1).flatten(2)]
    if width < head_size:
        parts.append(heads[..., width:])
    return (torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]).flatten(1)
