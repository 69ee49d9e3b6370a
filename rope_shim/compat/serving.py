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


def is_in_tree(model_config: Any) -> bool:
    """Whether vLLM's own code serves it, and not a class that a plugin has registered."""
    from vllm.model_executor.models import ModelRegistry

    names = getattr(model_config.hf_config, "architectures", None) or ()
    entry = next((ModelRegistry.models[n] for n in names if n in ModelRegistry.models), None)
    home = getattr(entry, "module_name", None) or getattr(
        getattr(entry, "model_cls", None), "__module__", ""
    )
    return str(home).startswith("vllm.")
