"""Moves a draft's final norm from `compute_logits` into its layer.

The target hands the first draft step a normed state, so later steps must get one too. Half of the
move would leave the logits with two norms or none. So both halves ask one question, whether the
layer's class runs a `forward` that was wrapped here, and a plugin's override keeps vLLM's way.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import features
from rope_shim.compat.serving import speculative_config
from rope_shim.core.swaps import Function, Target


def norm_in_layer(target: Target, layer_class: str) -> None:
    @target.wrap(f"{layer_class}.forward")
    def return_normed(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        output = original(layer, *args, **kwargs)
        if not _returns_normed(layer):
            return output
        if isinstance(output, tuple):  # upstream's later form: (for the logits, normed)
            return output[1], output[1]
        return layer.shared_head(output)

    getattr(target.module, layer_class).forward.returns_normed = True


def no_norm_in_logits(target: Target, predictor_class: str) -> None:
    inputs = ["hidden_states"]
    if features.logits_take_sampling_metadata(getattr(target.module, predictor_class)):
        inputs.append("sampling_metadata")

    @target.wrap(f"{predictor_class}.compute_logits")
    def head_only(original: Function, predictor: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip([*inputs, "spec_step_idx"], args), **kwargs)
        step = given.get("spec_step_idx", 0) % predictor.num_mtp_layers
        layer = predictor.layers[str(predictor.mtp_start_layer_idx + step)]
        if not _returns_normed(layer):
            return original(predictor, *args, **kwargs)
        return predictor.logits_processor(layer.shared_head.head, *(given[each] for each in inputs))


def carries_state(layer: Any) -> bool:
    """Whether the move makes a difference to a layer that is being built."""
    return (
        _returns_normed(layer) and getattr(speculative_config(), "num_speculative_tokens", 0) != 1
    )


def _returns_normed(layer: Any) -> bool:
    return getattr(type(layer).forward, "returns_normed", False)
