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


def longest_sequence() -> int | None:
    """The same, but a draft may be given its target's positions whatever its own length is."""
    target = getattr(speculative_config(), "target_model_config", None)
    lengths = (served_length(), getattr(target, "max_model_len", None))
    return max((each for each in lengths if isinstance(each, int)), default=None)


def takes(model_config: Any, *modalities: str) -> bool:
    """Embeddings get past a limit of 0."""
    media = getattr(model_config, "multimodal_config", None)
    if media is None:
        return False
    limits = map(media.get_limit_per_prompt, modalities)
    return bool(getattr(media, "enable_mm_embeds", False) or any(limits))


def runs_v0_engine() -> bool:
    """The variable went with that engine, in 0.11.1, and before 0.8 was off by default."""
    return not getattr(sys.modules.get("vllm.envs"), "VLLM_USE_V1", True)


def speculative_config() -> Any:
    return getattr(current_config(), "speculative_config", None)


def is_speculating() -> bool:
    return speculative_config() is not None


def draft_tokens() -> int:
    return int(getattr(speculative_config(), "num_speculative_tokens", None) or 0)


def is_in_tree(model_config: Any) -> bool:
    """Whether vLLM's own code serves it, and not a class that a plugin has registered."""
    return _home(model_config.hf_config).startswith("vllm.")


def is_left_to_transformers(model_config: Any) -> bool:
    """Whether vLLM's back end serves it, so that transformers builds its ropes."""
    home = _home(model_config.hf_config)
    is_asked_for = getattr(model_config, "model_impl", "auto") == "transformers"
    return is_asked_for or not home or ".transformers" in home


def _home(hf_config: Any) -> str:
    """The module that is registered for its architecture, if there is one."""
    from vllm.model_executor.models import ModelRegistry

    names = getattr(hf_config, "architectures", None) or ()
    entry = next((ModelRegistry.models[n] for n in names if n in ModelRegistry.models), None)
    home = getattr(entry, "module_name", None) or getattr(
        getattr(entry, "model_cls", None), "__module__", ""
    )
    return str(home)
