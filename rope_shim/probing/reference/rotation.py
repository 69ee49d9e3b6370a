"""Rotary embedding in float64 on the CPU, written from the papers: what probes compare with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch


def frequencies(rotary_dim: int, theta: float) -> torch.Tensor:
    """Radians per position, for each pair of dimensions."""
    pairs = torch.arange(rotary_dim // 2, dtype=torch.float64, device="cpu")
    return float(theta) ** (-2 * pairs / rotary_dim)


def yarn_frequencies(
    rotary_dim: int,
    theta: float,
    factor: float,
    trained_length: int,
    beta_fast: float = 32,
    beta_slow: float = 1,
    truncate: bool = True,
) -> torch.Tensor:
    """Keeps the pairs that turned often in training, slows the rest, and blends between them."""

    def pair_turning(times: float) -> float:
        return rotary_dim / 2 * math.log(trained_length / (2 * math.pi * times), theta)

    first, last = pair_turning(beta_fast), pair_turning(beta_slow)
    if truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, rotary_dim - 1)
    pairs = torch.arange(rotary_dim // 2, dtype=torch.float64, device="cpu")
    slowed = ((pairs - first) / ((last - first) or 0.001)).clamp(0, 1)
    return frequencies(rotary_dim, theta) * (1 - slowed + slowed / factor)


def yarn_gain(factor: float, mscale: float = 1) -> float:
    return 1 + 0.1 * mscale * math.log(factor) if factor > 1 else 1.0


def rotate(
    vectors: torch.Tensor,
    positions: torch.Tensor,
    freqs: torch.Tensor,
    head_size: int,
    *,
    gain: float = 1.0,
    neox: bool = True,
    axes: Sequence[int] | None = None,
) -> torch.Tensor:
    """Turns each pair of `vectors`, as a complex number, by its position times its frequency.

    With `axes`, positions are `[3, tokens]` and frequency i reads row `axes[i]`.
    """
    where = positions.cpu().double()
    angles = (where.reshape(-1, 1) if axes is None else where[list(axes)].T) * freqs
    out = vectors.cpu().double().reshape(-1, head_size).clone()
    if out.numel():
        heads = out.view(len(angles), -1, head_size)
        pairs = len(freqs)
        real = slice(0, pairs) if neox else slice(0, 2 * pairs, 2)
        imag = slice(pairs, 2 * pairs) if neox else slice(1, 2 * pairs, 2)
        turned = torch.complex(heads[..., real], heads[..., imag])
        turned = turned * gain * torch.exp(1j * angles)[:, None]
        heads[..., real], heads[..., imag] = turned.real, turned.imag
    return out.view(vectors.shape)


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    """Relative L2 error: under 0.001 for right float32 code, about 1.4 for an unrelated turn."""
    if got.shape != want.shape:
        return math.inf
    got, want = got.cpu().double(), want.cpu().double()
    error = float((got - want).norm() / want.norm().clamp(min=1e-30))
    return math.inf if math.isnan(error) else error  # `max` would pass over a NaN


def frequency_axes(sections: Sequence[int], interleaved: bool = False) -> list[int]:
    """Chunked sections read TTTHHWW; interleaved ones THWTHWT, with time taking what is left."""
    if not interleaved:
        return [axis for axis, count in enumerate(sections) for _ in range(count)]
    return [index % 3 if index < 3 * sections[index % 3] else 0 for index in range(sum(sections))]
