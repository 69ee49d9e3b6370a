"""Compares one of vLLM's ropes with the float64 reference, across the context that it serves."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rope_shim.checking.causes import naming
from rope_shim.checking.causes.layer import Layer, on_axes
from rope_shim.checking.differences import Expectation, alternatives
from rope_shim.checking.result import UNKNOWN, Comparison, tolerance
from rope_shim.core.errors import describe
from rope_shim.harness import models, world
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

HEADS = 8  # enough for the error not to depend much on the random query


def sample_positions(spec: Spec, served: int, count: int) -> list[int]:
    """Spread on both a linear and a log scale, with both sides of each length in the config."""
    steps = [step / (count // 2) for step in range(count // 2 + 1)]
    spread = [round(each) for step in steps for each in (served**step, served * step)]
    lengths = (1, spec.trained, spec.max_position, served)
    edges = [length - back for length in lengths for back in (0, 1)]
    return sorted({each for each in (*spread, *edges) if 0 <= each < served})


def compare(rope: Any, spec: Spec, served: int, positions: list[int]) -> Comparison:
    """Runs the positions as one batch, each as the latest token of a request of its own."""
    where = torch.tensor(positions[::-1])  # backwards, so that none carries on from the last
    if spec.axes:
        padded = torch.cat((where, where[-1:], where[-1:]))  # the other axes lag a little behind
        where = torch.stack((where, padded[1:-1], padded[2:]))
    query = world.noise(len(positions), HEADS, spec.head_size)
    early = min(sum(each >= spec.trained for each in positions), len(positions) - 1)
    try:
        got = models.turn(rope, where, query).double()
        apart = models.turn(rope, where[..., early:].contiguous(), query[early:]).double()
    except Exception as error:
        return Comparison(False, failure=describe(error))
    if not got.isfinite().all():
        return Comparison(False, failure="the result is not finite")

    def errors_from(expectation: Expectation) -> tuple[float, ...]:
        want = _reference(expectation, query, where)
        each = (got - want).flatten(1).norm(dim=1) / want.flatten(1).norm(dim=1).clamp(min=1e-30)
        return tuple(each.tolist()[::-1])

    usual = Expectation(spec, served)
    if not torch.allclose(apart, got[early:], atol=1e-4):
        return Comparison(
            False, errors_from(usual), failure="a request's result depends on its batch"
        )
    for ids, expectation in alternatives(usual):
        errors = errors_from(expectation)
        if all(error <= tolerance(position) for error, position in zip(errors, positions)):
            return Comparison(True, errors_from(usual) if ids else errors, ids)
    return Comparison(False, errors_from(usual))


def why(rope: Any, spec: Spec, positions: list[int]) -> naming.Cause:
    """For a rope that `compare` found wrong."""
    where = on_axes(positions, len(spec.get("mrope_section", ())))
    query, served = world.noise(len(positions), HEADS, spec.head_size), positions[-1] + 1

    def side(turn: Callable[[torch.Tensor], torch.Tensor]) -> naming.Side:
        moved, still = (turn(at).cpu() for at in (where, where * 0))
        return Layer(moved, moved, 1.0), Layer(still, still, 1.0)

    got = side(lambda at: models.turn(rope, at, query))
    causes: list[tuple[str, str]] = []
    for _, due in alternatives(Expectation(spec, served)):
        turn = partial(scaling.rotate, due.spec, query, length=due.length or served)
        causes += filter(None, [naming.why(got, side(turn), [due], positions)])
    causes.append((UNKNOWN, "the cause is not known"))
    return min(causes, key=lambda cause: cause[0] == UNKNOWN)


def _reference(expectation: Expectation, query: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    spec = expectation.spec
    if expectation.length or spec.kind not in ("dynamic", "longrope"):
        return scaling.rotate(spec, query, where, expectation.length or 0)
    tokens = zip(query.split(1), where.split(1, dim=-1))
    return torch.cat([scaling.rotate(spec, token, at, int(at.max()) + 1) for token, at in tokens])
