"""Takes a rope's frequencies from transformers itself.

optimum-rbln computes them with its own copy of transformers' functions, which lags behind in what
it reads from a config and where it looks. Asking the original covers every setting at once.
"""

from __future__ import annotations

import copy
import math
import sys
from functools import partial
from typing import Any

import torch

from rope_shim.compat import rbln
from rope_shim.compat.signatures import arguments
from rope_shim.core.log import logger
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.rbln import _warnings

Frequencies = tuple[torch.Tensor, float]  # and the gain on cos and sin


def apply(target: Target) -> None:
    for rope_type in target.module.ROPE_INIT_FUNCTIONS:
        wrapper = _checked(target, rope_type)
        if rope_type == "dynamic":
            wrapper = partial(_lifting_nested_settings, target)
        target.wrap(f"ROPE_INIT_FUNCTIONS.{rope_type}")(wrapper)


def apply_to_qwen(target: Target) -> None:
    target.wrap("Qwen3_5_CausalLMWrapper.get_rotary_emb")(partial(_keep_scaling, target))


def _checked(target: Target, rope_type: str) -> Function:
    def frequencies(original: Function, config: Any, *args: Any, **kwargs: Any) -> Any:
        length = arguments(original, config, *args, **kwargs)["seq_len"]
        right = _from_transformers(rope_type, config, length)
        if right is None:
            return original(config, *args, **kwargs)
        try:
            theirs = original(config, *args, **kwargs)
        except (AttributeError, KeyError, TypeError):  # it missed a setting that it needs
            target.acted(changes_keys=False)
            return right
        if _agree(theirs, right):
            return theirs
        _warnings.warn_of_new_table(target, rope_type)
        return right

    return frequencies


def _from_transformers(rope_type: str, config: Any, length: int) -> Frequencies | None:
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    try:
        compute = ROPE_INIT_FUNCTIONS.get(rope_type) or _default_of_model(config)
        config = copy.deepcopy(config)  # transformers 5 rewrites the one that it is given
        if rope_type == "yarn" and rbln.transformers_reads_yarn_length():
            _hold_stated_factor(config)
        freqs, gain = compute(config, "cpu", seq_len=length)
    except Exception:  # such as a config that optimum-rbln has reshaped for its own functions
        logger.debug("transformers cannot read this rope's config", exc_info=True)
        return None
    return freqs, gain


def _hold_stated_factor(config: Any) -> None:
    """transformers 4.51 overrides it with the ratio of two lengths, which can turn YaRN off."""
    factor, trained = map(config.rope_scaling.get, ("factor", "original_max_position_embeddings"))
    if factor and trained:
        config.max_position_embeddings = round(factor * trained)


def _default_of_model(config: Any) -> Any:
    """From transformers 5 each model has its own: Phi's reads the partial factor, Llama's not."""
    modeling = sys.modules[type(config).__module__.replace(".configuration_", ".modeling_")]
    method = "compute_default_rope_parameters"
    (rope_class,) = (
        each
        for name, each in vars(modeling).items()
        if name.endswith("RotaryEmbedding") and "Vision" not in name and hasattr(each, method)
    )
    return getattr(rope_class, method)


def _agree(first: Frequencies, second: Frequencies) -> bool:
    return (
        first[0].shape == second[0].shape
        and torch.allclose(first[0], second[0], rtol=1e-6, atol=0)
        and math.isclose(first[1], second[1])
    )


def _lifting_nested_settings(
    target: Target, original: Function, config: Any, *args: Any, **kwargs: Any
) -> Any:
    """For dynamic scaling, whose table has other frequencies on each row."""
    if hasattr(config, "standardize_rope_params"):  # transformers 5
        target.acted(changes_keys=True)
        config = copy.deepcopy(config)
        config.standardize_rope_params()
        config.rope_theta = config.rope_parameters["rope_theta"]
        config.partial_rotary_factor = config.rope_parameters.get("partial_rotary_factor", 1.0)
    return original(config, *args, **kwargs)


def _keep_scaling(target: Target, original: Function, wrapper: Any, max_seq_len: int) -> Any:
    """The wrapper for text-only Qwen3.5 erases the scaling before it builds the table."""
    rope_type = wrapper.config.rope_parameters.get("rope_type", "default")
    if rope_type == "default":
        return original(wrapper, max_seq_len)
    _warnings.warn_of_new_table(target, rope_type)
    return rbln.architecture().RotaryEmbedding(wrapper.config, max_seq_len)
