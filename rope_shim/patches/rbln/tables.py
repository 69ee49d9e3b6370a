"""What the patches on optimum-rbln's cos/sin table share, and what their probes compare."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from packaging.version import Version

from rope_shim.core.log import logger
from rope_shim.patches import testbed
from rope_shim.rotary import reference

HEAD_SIZE = 16
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + pair / 50 for pair in range(HEAD_SIZE // 2)],
    "long_factor": [1.0 + pair for pair in range(HEAD_SIZE // 2)],
}


_said: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        logger.warning(message)


@contextmanager
def caught_warnings() -> Iterator[set[str]]:
    """Keeps a probe's warnings out of the log, and lets a real model still raise them."""
    said: set[str] = set()
    module = sys.modules[__name__]
    with testbed.replaced(module, "_said", said), testbed.replaced(logger, "disabled", True):
        yield said


def warn_of_new_table(rope_type: str) -> None:
    warn_once(
        f"corrected optimum-rbln's {rope_type} rope table. The table is compiled into the model, "
        "so export again any copy of this model that was compiled without rope-shim"
    )


def transformers_reads_yarn_length() -> bool:
    import transformers

    return Version(transformers.__version__).release >= (4, 51)


def architecture() -> ModuleType:
    return importlib.import_module(
        "optimum.rbln.transformers.models.decoderonly.decoderonly_architecture"
    )


def llama_config(rope_scaling: dict[str, Any] | None = None, **settings: Any) -> Any:
    from transformers import LlamaConfig

    sizes = {"hidden_size": 2 * HEAD_SIZE, "num_attention_heads": 2, "intermediate_size": 8}
    defaults = {**sizes, "vocab_size": 8, "max_position_embeddings": 128}
    return LlamaConfig(**{**defaults, **settings}, rope_scaling=rope_scaling)


def error(config: Any, length: int, freqs: torch.Tensor, gain: float = 1.0) -> float:
    """How far the table that is compiled for `length` tokens is from these frequencies."""
    table = architecture().RotaryEmbedding(config, length)(torch.zeros(1), length)
    angles = torch.outer(torch.arange(length, dtype=torch.float64), freqs).repeat(1, 2)
    want = gain * torch.stack((angles.cos(), angles.sin()))
    return reference.relative_error(torch.stack(table), want)
