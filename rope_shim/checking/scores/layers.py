"""What both sides of a comparison share: the prompt, the parts left out, and what is recorded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from rope_shim.checking.result import NotCompared

# These add nothing to the residual stream on either side, so no kernel is needed, and a fault
# stays in its own layer.
SILENT = re.compile(
    r"(^|\.)(\w*mlp|mlps|ffn|feed_forward|\w*moe|experts|router|mamba|linear_attn|(short_)?conv)"
    r"(\.|$)"
)
# Neither run nor loaded.
TOWER = re.compile(
    r"(^|\.)\w*(vision|visual|audio|speech|image|video|projector|connector|resampler|talker|"
    r"tokenizer|encoder|token2wav|code2wav|vqmodel|lm_head|mtp)\w*(\.|$)"
)
INDEXER = " indexer"
_MOST_WEIGHTS = 150_000_000


@dataclass(frozen=True)
class Layer:
    """What one attention layer, or its indexer, is given: `[tokens, heads, head size]`."""

    query: torch.Tensor
    key: torch.Tensor
    scale: float

    def scores(self) -> torch.Tensor:
        """`[tokens, earlier tokens, heads]`."""
        key = self.key.repeat_interleave(self.query.shape[1] // self.key.shape[1], dim=1)
        scores = torch.einsum("qhd,khd->hqk", self.query.double(), key.double())
        return (scores * self.scale).tril().permute(1, 2, 0)


Layers = dict[str, Layer]  # by the layer's number, perhaps followed by INDEXER


@dataclass(frozen=True)
class Expected:
    """Transformers' layers, under these deliberate differences."""

    layers: Layers
    control: Layers  # with every position 0, where a rotation does nothing
    differences: tuple[str, ...] = ()


def layer_name(path: str) -> str:
    """Some models have two attention layers in a block: theirs are "3.0" and "3.1"."""
    number = ".".join(part for part in path.split(".") if part.isdigit())
    return number + (INDEXER if "indexer" in path else "")


def require_small(weights: Iterable[torch.Tensor]) -> None:
    if sum(each.numel() for each in weights) > _MOST_WEIGHTS:
        raise NotCompared("the model could not be made small enough")


def token_ids(count: int) -> torch.Tensor:
    return torch.arange(8, 8 + count)


def on_axes(positions: Sequence[int], axes: int) -> torch.Tensor:
    """For MRoPE each further axis lags one token behind, so that a mix-up of axes shows."""
    rows = [[positions[0]] * lag + list(positions[: len(positions) - lag]) for lag in range(axes)]
    return torch.tensor(rows or positions)
