"""What the engine that is building a model in this process was asked to serve."""

from __future__ import annotations

import sys
from typing import Any


def current_config() -> Any:
    """None outside a model's construction, where vLLM's getter raises or builds a default."""
    from vllm.config import set_current_vllm_config

    return sys.modules[set_current_vllm_config.__module__]._current_vllm_config


def served_length() -> int | None:
    """`max_model_len`."""
    length = getattr(getattr(current_config(), "model_config", None), "max_model_len", None)
    return length if isinstance(length, int) and length > 0 else None


def speculative_config() -> Any:
    return getattr(current_config(), "speculative_config", None)


def is_speculating() -> bool:
    return speculative_config() is not None


def draft_tokens() -> int:
    return int(getattr(speculative_config(), "num_speculative_tokens", None) or 0)
