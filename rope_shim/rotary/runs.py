"""Tells the requests in a flattened batch apart."""

from __future__ import annotations

import torch


def run_reaches(positions: torch.Tensor, starts: torch.Tensor, limit: int) -> torch.Tensor:
    """For each token, whether its request has a position of `limit` or more in this batch.

    A request is a run of consecutive positions. `starts` marks where one is known to begin,
    since a neighbour's positions may happen to carry on from it. Nothing here waits for the
    device or has a shape that depends on the data, so it can be compiled and captured.
    """
    begins = starts | (positions != positions.roll(1) + 1)
    run = begins.cumsum(0) - begins[:1].long()
    beyond = (positions >= limit).int()
    return torch.zeros_like(beyond).scatter_add(0, run, beyond)[run] > 0
