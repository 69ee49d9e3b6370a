"""What both sides of a comparison share: the prompt, the parts left out, and what is recorded."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from rope_shim.checking.causes.layer import Layer
from rope_shim.checking.differences import Expectation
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
# vLLM also calls the layers of ChatGLM and of BERT's kin an encoder.
VLLMS_TOWER = re.compile(TOWER.pattern.replace("|encoder", r"|\wencoder"))
INDEXER = " indexer"
_MOST_WEIGHTS = 150_000_000


Layers = dict[str, Layer]  # by the layer's number, perhaps followed by INDEXER


@dataclass(frozen=True)
class Expected:
    """Transformers' layers, under these deliberate differences."""

    layers: Layers
    control: Layers  # with every position 0, where a rotation does nothing
    differences: tuple[str, ...]
    ropes: tuple[Expectation, ...]


def layer_name(path: str) -> str:
    """Some models have two attention layers in a block: theirs are "3.0" and "3.1"."""
    number = ".".join(part for part in path.split(".") if part.isdigit())
    return number + (INDEXER if "indexer" in path else "")


def require_small(weights: Iterable[torch.Tensor]) -> None:
    if sum(each.numel() for each in weights) > _MOST_WEIGHTS:
        raise NotCompared("the model could not be made small enough")


def token_ids(count: int) -> torch.Tensor:
    return torch.arange(8, 8 + count)
