"""optimum-habana's two rope classes, and how a probe compares them with transformers."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from rope_shim.core.swaps import Target
from rope_shim.rotary import reference

CLASSES = {
    "optimum.habana.transformers.modeling_rope_utils": "GaudiRotaryEmbedding",
    "optimum.habana.transformers.models.llama.modeling_llama": "GaudiLlamaRotaryEmbedding",
}


def class_in(target: Target) -> str:
    return CLASSES[target.module.__name__]


def classes() -> list[Any]:
    return [getattr(importlib.import_module(module), name) for module, name in CLASSES.items()]


def config(rope_scaling: dict[str, Any] | None = None, **settings: Any) -> Any:
    from transformers import LlamaConfig

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "max_position_embeddings": 128}
    return LlamaConfig(**{**sizes, **settings}, rope_scaling=rope_scaling)


def error(model_config: Any, *lengths: int, dtype: torch.dtype = torch.float32) -> float:
    """The worst of both classes, each asked for tables of these lengths in turn."""
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    errors = []
    carrier = torch.zeros(1, dtype=dtype)
    for rope_class in classes():
        rope, theirs = rope_class(config=model_config).to(dtype), LlamaRotaryEmbedding(model_config)
        for length in lengths:
            want = torch.cat(theirs(carrier.float(), torch.arange(length)[None]))
            errors.append(reference.relative_error(torch.stack(rope(carrier, length)), want))
    return max(errors)
