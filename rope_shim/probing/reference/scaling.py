"""Turns a config's rope settings into float64 frequencies, reading them as transformers 5 does."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from rope_shim.probing.reference import rotation

TRAINED = "original_max_position_embeddings"


@dataclass(frozen=True)
class Spec:
    """One rope. `settings` is spelled as `rope_parameters`."""

    head_size: int
    max_position: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    neox: bool = True

    def get(self, name: str, default: Any = None) -> Any:
        """A null counts as not given."""
        value = self.settings.get(name)
        return default if value is None else value

    def but(self, **changes: Any) -> Spec:
        return replace(self, settings={**self.settings, **changes})

    @property
    def kind(self) -> str:
        return str(self.get("rope_type", "default"))

    @property
    def theta(self) -> float:
        return float(self.get("rope_theta", 10000))

    @property
    def width(self) -> int:
        return int(self.head_size * self.get("partial_rotary_factor", 1))

    @property
    def trained(self) -> int:
        return int(self.get(TRAINED, self.max_position))

    @property
    def factor(self) -> float:
        return float(self.get("factor", self.max_position / self.trained))

    @property
    def axes(self) -> list[int] | None:
        sections = self.get("mrope_section")
        return (
            rotation.frequency_axes(sections, self.get("mrope_interleaved", False))
            if sections
            else None
        )


def rotate(spec: Spec, vectors: torch.Tensor, positions: torch.Tensor, length: int) -> torch.Tensor:
    """Rotates tokens of a sequence that is `length` long."""
    freqs, axes = frequencies(spec, length), spec.axes if positions.ndim == 2 else None
    return rotation.rotate(
        vectors, positions, freqs, spec.head_size, gain=gain(spec), neox=spec.neox, axes=axes
    )


def frequencies(spec: Spec, length: int) -> torch.Tensor:
    """Only dynamic NTK and LongRoPE depend on the sequence's length."""
    return KINDS[spec.kind](spec, length)


def gain(spec: Spec) -> float:
    """What cos and sin are multiplied by."""
    if spec.kind not in ("yarn", "deepseek_yarn", "longrope"):
        return 1.0
    if spec.get("attention_factor") is not None:
        return float(spec.get("attention_factor"))
    if spec.kind == "longrope":
        return math.sqrt(1 + math.log(spec.factor, spec.trained)) if spec.factor > 1 else 1.0
    over, under = spec.get("mscale"), spec.get("mscale_all_dim")
    if over and under:
        return rotation.yarn_gain(spec.factor, over) / rotation.yarn_gain(spec.factor, under)
    return rotation.yarn_gain(spec.factor)


def ntk_frequencies(width: int, theta: float, stretch: float) -> torch.Tensor:
    """Raises the base until the slowest pair is `stretch` times slower."""
    return rotation.frequencies(width, theta * stretch ** (width / (width - 2)))


def dynamic_stretch(factor: float, length: float, trained: int) -> float:
    return 1 + factor * max(length / trained - 1, 0)


def _plain(spec: Spec, length: int) -> torch.Tensor:
    return rotation.frequencies(spec.width, spec.theta)


def _linear(spec: Spec, length: int) -> torch.Tensor:
    return _plain(spec, length) / spec.factor


def _dynamic(spec: Spec, length: int) -> torch.Tensor:
    trained = spec.get("max_trained_positions", spec.max_position)
    stretch = spec.get("alpha") or dynamic_stretch(spec.factor, length, trained)
    return ntk_frequencies(spec.width, spec.theta, stretch)


def _fixed_ntk(spec: Spec, length: int) -> torch.Tensor:
    """Su's fixed and mixed NTK, which transformers lacks."""
    pairs = spec.width // 2
    share = torch.arange(1, pairs + 1, dtype=torch.float64, device="cpu") / pairs
    return _plain(spec, length) / spec.factor ** (share ** spec.get("mixed_b", 1))


def _yarn(spec: Spec, length: int) -> torch.Tensor:
    fast, slow = spec.get("beta_fast") or 32, spec.get("beta_slow") or 1
    return rotation.yarn_frequencies(
        spec.width, spec.theta, spec.factor, spec.trained, fast, slow, spec.get("truncate", True)
    )


def _llama3(spec: Spec, length: int) -> torch.Tensor:
    plain = _plain(spec, length)
    low, high = spec.settings["low_freq_factor"], spec.settings["high_freq_factor"]
    turns = plain * spec.trained / (2 * math.pi)
    kept = ((turns - low) / ((high - low) or 1e-9)).clamp(0, 1)
    return plain * (kept + (1 - kept) / spec.factor)


def _longrope(spec: Spec, length: int) -> torch.Tensor:
    factors = spec.settings["long_factor" if length > spec.trained else "short_factor"]
    return _plain(spec, length) / torch.tensor(factors, dtype=torch.float64, device="cpu")


def _proportional(spec: Spec, length: int) -> torch.Tensor:
    """The whole head's frequencies, of which only the fastest turn."""
    freqs = rotation.frequencies(spec.head_size, spec.theta) / spec.get("factor", 1)
    freqs[spec.width // 2 :] = 0
    return freqs


KINDS: dict[str, Callable[[Spec, int], torch.Tensor]] = {
    "default": _plain,
    "linear": _linear,
    "dynamic": _dynamic,
    "ntk": _fixed_ntk,
    "yarn": _yarn,
    "deepseek_yarn": _yarn,
    "llama3": _llama3,
    "longrope": _longrope,
    "proportional": _proportional,
}
