"""Lengthens a cos/sin table without touching the rows that it has."""

from __future__ import annotations

import torch


def extended(table: torch.Tensor, rows: int, freqs: torch.Tensor, gain: float = 1) -> torch.Tensor:
    if rows <= len(table):
        return table
    positions = torch.arange(len(table), rows, dtype=torch.float32, device=table.device)
    angles = torch.outer(positions, freqs.float().to(table.device))
    return torch.cat((table, (torch.cat((angles.cos(), angles.sin()), -1) * gain).to(table.dtype)))
