"""The formulas of rope scaling that fixes need.

`probing/reference` states them a second time on purpose: a slip here must fail a probe.
"""

from __future__ import annotations

import math

import torch

from rope_shim.rotary.spec import RopeSpec


def yarn_gain(factor: float, mscale: float = 1) -> float:
    return 1 + 0.1 * mscale * math.log(max(factor, 1))


def longrope_gain(factor: float, trained: int) -> float:
    return math.sqrt(1 + math.log(max(factor, 1)) / math.log(trained))


def configured_gain(spec: RopeSpec) -> float:
    """What YaRN's or LongRoPE's settings ask cos and sin to be multiplied by."""
    stated = spec.get("attention_factor")
    if stated is not None:
        return float(stated)
    if spec.kind == "longrope":
        return longrope_gain(spec.factor, spec.trained)
    pair = spec.get("mscale"), spec.get("mscale_all_dim")
    over, under = pair if all(pair) else (1, 0)
    return yarn_gain(spec.factor, over) / yarn_gain(spec.factor, under)


def unrounded_ramp(
    beta_fast: float, beta_slow: float, width: int, theta: float, trained: int
) -> tuple[float, float]:
    """The pairs between which YaRN blends, under `truncate: false`."""
    first, last = (
        width / 2 * math.log(trained / (2 * math.pi * turns), theta)
        for turns in (beta_fast, beta_slow)
    )
    return max(first, 0), min(last, width - 1)


def unrounded_yarn_frequencies(spec: RopeSpec) -> torch.Tensor:
    turns = spec.get("beta_fast") or 32, spec.get("beta_slow") or 1
    first, last = unrounded_ramp(*turns, spec.width, spec.theta, spec.trained)
    plain = _frequencies(spec.width, spec.theta)
    ramp = torch.arange(len(plain), dtype=torch.float64, device="cpu").sub(first)
    return torch.lerp(plain, plain / spec.factor, ramp.div((last - first) or 0.001).clamp(0, 1))


def _frequencies(width: int, theta: float) -> torch.Tensor:
    exponents = torch.arange(0, width - 1, 2, dtype=torch.float64, device="cpu") / width
    return float(theta) ** -exponents
