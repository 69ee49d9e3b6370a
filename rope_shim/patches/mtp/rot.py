"""Loads rotary-quantised checkpoints, and drafts with their `rot.weight`.

Their target runs in a rotated basis. `rot.weight` turns its hidden state into the one that the MTP
layer expects; without it the text is right and no draft is accepted.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import warn_or_refuse
from rope_shim.patches.mtp._rot_checkpoint import WEIGHT, RotCheckpoint

Weights = Iterable[tuple[str, torch.Tensor]]


def apply(target: Target) -> None:
    _patch_draft(target, "DeepSeekMTP", "DeepSeekMultiTokenPredictorLayer")


def apply_to_gpu_draft(target: Target) -> None:
    _patch_draft(target, "DeepseekV32MTP", "DeepseekV32MultiTokenPredictorLayer")


def apply_to_names(target: Target) -> None:
    target.wrap("get_spec_layer_idx_from_weight_name")(_count_as_draft_weight)


def apply_to_target(target: Target) -> None:
    apply_to_names(target)

    @target.wrap("DeepseekV2ForCausalLM.load_weights")  # all of GLM-5's targets inherit it
    def skip_matrix(original: Function, model: Any, weights: Weights) -> Any:
        def other_weights() -> Iterator[tuple[str, torch.Tensor]]:
            for each in weights:
                if each[0] == WEIGHT:
                    target.acted(changes_keys=False)
                else:
                    yield each

        return original(model, other_weights())


def _patch_draft(target: Target, draft_class: str, layer_class: str) -> None:
    target.wrap(f"{layer_class}.__init__")(partial(_expect_matrix, target))
    target.wrap(f"{layer_class}.forward")(partial(_apply_matrix, target.patch_id))
    target.wrap(f"{draft_class}._rewrite_spec_layer_name")(_name_matrix)
    target.wrap(f"{draft_class}.load_weights")(partial(_load_matrix, target))


def _count_as_draft_weight(original: Function, config: Any, weight_name: str) -> Any:
    """The loader also asks this, to choose the files that it reads for the draft."""
    if weight_name == WEIGHT and getattr(config, "num_nextn_predict_layers", None):
        return config.num_hidden_layers
    return original(config, weight_name)


def _expect_matrix(
    target: Target, original: Function, layer: Any, *args: Any, **kwargs: Any
) -> None:
    original(layer, *args, **kwargs)
    if hasattr(layer, "rot") or hasattr(layer, "rot_checkpoint"):
        return  # this build sees to the matrix itself
    vllm_config = arguments(original, layer, *args, **kwargs)["vllm_config"]
    layer.rot_keeper = target.patch_id
    layer.rot_checkpoint = RotCheckpoint.inspect(vllm_config)
    # Weights may follow later and in batches, as in training. Only a first load is whole.
    loading = getattr(vllm_config.speculative_config, "draft_load_config", None)
    layer.awaits_weights = (loading or vllm_config.load_config).load_format != "dummy"
    if layer.rot_checkpoint.flagged:
        _add_matrix(layer)
        if not layer.awaits_weights:
            target.acted(changes_keys=False)


def _add_matrix(layer: Any) -> None:
    """It starts as the identity, so a subclass whose loader never fills it computes as stock."""
    width, like = layer.config.hidden_size, layer.enorm.weight
    layer.rot = torch.nn.Linear(width, width, bias=False, device=like.device, dtype=like.dtype)
    torch.nn.init.eye_(layer.rot.weight)


def _apply_matrix(
    patch_id: str,
    original: Function,
    layer: Any,
    input_ids: Any,
    positions: Any,
    previous_hidden_states: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if hasattr(layer, "rot") and getattr(layer, "rot_keeper", None) == patch_id:
        previous_hidden_states = layer.rot(previous_hidden_states)
    return original(layer, input_ids, positions, previous_hidden_states, *args, **kwargs)


def _name_matrix(original: Function, draft: Any, spec_layer: int, name: str) -> Any:
    if name == WEIGHT:
        return f"model.layers.{spec_layer}.{WEIGHT}"
    return original(draft, spec_layer, name)


def _load_matrix(target: Target, original: Function, draft: Any, weights: Weights) -> Any:
    layers = list(draft.model.layers.values())
    if not layers or not all(
        getattr(each, "rot_keeper", None) == target.patch_id for each in layers
    ):
        return original(draft, weights)  # a subclass with layers of its own
    faults = []  # one for each time that the matrix comes by, empty if it was loaded

    # vLLM's loop would fill one layer only, and take the matrix as proof of that layer's weights.
    def other_weights() -> Iterator[tuple[str, torch.Tensor]]:
        for name, weight in weights:
            if name == WEIGHT:
                faults.append(_fill(layers, weight))
            else:
                yield name, weight

    loaded, is_first = original(draft, other_weights()), layers[0].awaits_weights
    if not faults and not is_first:
        return loaded
    # vLLM's loader has listed the parameters beforehand, and raises for any that is not named.
    names = {name for name, _ in draft.named_parameters() if name.endswith(f".{WEIGHT}")}
    fault = faults[-1] if faults else layers[0].rot_checkpoint.fault_without_weight()
    if fault:
        warn_or_refuse(fault, "The MTP draft goes without it, and may have few drafts accepted")
    elif faults:
        target.acted(changes_keys=False)
    for layer in layers:
        layer.awaits_weights = False
        if fault and is_first and hasattr(layer, "rot"):
            del layer.rot
    return loaded | names if names else loaded


def _fill(layers: list[Any], weight: torch.Tensor) -> str:
    """Returns what is wrong with the matrix, if anything."""
    from vllm.model_executor.model_loader.weight_utils import default_weight_loader

    checkpoint: RotCheckpoint = layers[0].rot_checkpoint.asked()
    fault = checkpoint.fault_of(weight, layers[0].config.hidden_size)
    if not fault and not (layers[0].awaits_weights or hasattr(layers[0], "rot")):
        fault = f"{WEIGHT} came after start-up, when the draft's graph may be fixed without it"
    for layer in layers:
        layer.rot_checkpoint = checkpoint
        if not fault:
            if not hasattr(layer, "rot"):
                _add_matrix(layer)
            matrix = layer.rot.weight
            getattr(matrix, "weight_loader", default_weight_loader)(matrix, weight)
    return fault
