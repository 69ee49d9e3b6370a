"""Has the attention layers of a model with no kernels attend, in torch, over one sequence."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.checking.causes.layer import Layer
from rope_shim.checking.scores import layers
from rope_shim.checking.scores.vllm_recorder import Recorder
from rope_shim.core.swaps import Function


class Attending(Recorder):
    """Its other blocks stay silent."""

    def _attention(self, given: dict[str, Any], path: str) -> Function:
        record, name = super()._attention(given, path), layers.layer_name(path)

        def attend(query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
            record(query, key, value, *args, **kwargs)
            seen = self.layers[name]
            if expand := given.get("kv_b_proj"):  # `key` is then the latent
                value = expand(key)[0].view(*seen.key.shape[:2], -1)[..., -given["v_head_dim"] :]
            value = value.reshape(*seen.key.shape[:2], -1)
            return _attended(seen, value, given.get("per_layer_sliding_window"))

        return attend


def _attended(layer: Layer, value: torch.Tensor, window: int | None) -> torch.Tensor:
    tokens, heads = layer.query.shape[:2]
    key, value = (each.repeat_interleave(heads // each.shape[1], 1) for each in (layer.key, value))
    scores = torch.einsum("qhd,khd->hqk", layer.query, key) * layer.scale
    behind = torch.arange(tokens)[:, None] - torch.arange(tokens)
    scores = scores.masked_fill((behind < 0) | (behind >= (window or tokens)), -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value).flatten(1)
