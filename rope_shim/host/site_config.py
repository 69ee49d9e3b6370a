"""Stops a model from being served without the patches that a broken site config has cost it."""

from __future__ import annotations

from functools import partial
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.swaps import Function, Target

# What only a program that runs a model with a rope calls. Importing these stays harmless.
_GATES = {
    "vllm.transformers_utils.config": "get_config",
    "optimum.habana.transformers.modeling_rope_utils": "GaudiRotaryEmbedding.__init__",
    "optimum.habana.transformers.models.llama.modeling_llama": "GaudiLlamaRotaryEmbedding.__init__",
    "optimum.rbln.transformers.models.decoderonly.decoderonly_architecture": (
        "RotaryEmbedding.__init__"
    ),
}


def connect(engine: Engine) -> None:
    def if_usable(original: Function, *args: Any, **kwargs: Any) -> Any:
        engine.require_usable_config()
        return original(*args, **kwargs)

    def guard(path: str, target: Target) -> None:
        if hasattr(target.module, path.partition(".")[0]):
            target.wrap(path)(if_usable)

    for module, path in _GATES.items():
        engine.serve("refuse a site config that cannot be used", module, partial(guard, path))
