"""Tells transformers where this prompt's images are, and not where a cached one first came."""

from __future__ import annotations

import copy
from types import SimpleNamespace
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target

TYPES = "mm_token_type_ids"


def apply(target: Target) -> None:
    @target.wrap("MultiModalMixin.get_mrope_input_positions")
    def afresh(original: Function, host: Any, input_tokens: Any, mm_features: Any) -> Any:
        typed = [n for n, each in enumerate(mm_features) if each.data and TYPES in each.data]
        if not typed:
            return original(host, input_tokens, mm_features)
        types = torch.zeros(1, len(input_tokens), dtype=torch.int, device="cpu")
        for place in (each.mm_position for each in mm_features if each.modality == "image"):
            marked = 1 if place.is_embed is None else place.is_embed.int()
            types[0, place.offset : place.offset + place.length] = marked
        if [mm_features[n].data[TYPES].data.tolist() for n in typed] != [types.tolist()]:
            target.acted(changes_keys=False)  # a prompt's keys were whatever the cache made them
        features = list(map(copy.copy, mm_features))
        for number in typed:  # vLLM joins those of all the images, so only one may have them
            own = {key: each for key, each in features[number].data.items() if key != TYPES}
            features[number].data = own
        features[typed[0]].data[TYPES] = SimpleNamespace(data=types)
        return original(host, input_tokens, features)
