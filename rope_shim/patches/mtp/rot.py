"""Loads rotary-quantised checkpoints, and drafts with their `rot.weight`.

Their target runs in a rotated basis. `rot.weight` turns its hidden state into the one that the MTP
layer expects; without it the text is right and no draft is accepted.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch

from rope_shim.compat import plugins
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.mtp._rot_checkpoint import FLAG, WEIGHT, inspect_checkpoint
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm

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
    target.wrap(f"{layer_class}.__init__")(partial(_add_matrix, target))
    target.wrap(f"{layer_class}.forward")(_apply_matrix)
    target.wrap(f"{draft_class}._rewrite_spec_layer_name")(_name_matrix)
    target.wrap(f"{draft_class}.load_weights")(_load_matrix)


def _count_as_draft_weight(original: Function, config: Any, weight_name: str) -> Any:
    """The loader also asks this, to choose the files that it reads for the draft."""
    if weight_name == WEIGHT and getattr(config, "num_nextn_predict_layers", None):
        return config.num_hidden_layers
    return original(config, weight_name)


def _add_matrix(target: Target, original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
    original(layer, *args, **kwargs)
    vllm_config = arguments(original, layer, *args, **kwargs)["vllm_config"]
    layer.rot_checkpoint = inspect_checkpoint(vllm_config)
    if layer.rot_checkpoint.flagged:
        target.acted(changes_keys=False)
        width = layer.config.hidden_size
        layer.rot = torch.nn.Linear(width, width, bias=False)
        # Weights may follow later and in batches, as in training. Only a first load is whole.
        loading = getattr(vllm_config.speculative_config, "draft_load_config", None)
        layer.awaits_rot = (loading or vllm_config.load_config).load_format != "dummy"


def _apply_matrix(
    original: Function,
    layer: Any,
    input_ids: Any,
    positions: Any,
    previous_hidden_states: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if hasattr(layer, "rot"):
        previous_hidden_states = layer.rot(previous_hidden_states)
    return original(layer, input_ids, positions, previous_hidden_states, *args, **kwargs)


def _name_matrix(original: Function, draft: Any, spec_layer: int, name: str) -> Any:
    if name == WEIGHT:
        return f"model.layers.{spec_layer}.{WEIGHT}"
    return original(draft, spec_layer, name)


def _load_matrix(original: Function, draft: Any, weights: Weights) -> Any:
    from vllm.model_executor.model_loader.weight_utils import default_weight_loader

    layers = draft.model.layers
    checkpoint = getattr(next(iter(layers.values()), None), "rot_checkpoint", None)
    if checkpoint is None:  # a subclass with layers of its own
        return original(draft, weights)
    checkpoint.check_description()
    filled = set()

    # vLLM's loop would fill one layer only, and take the matrix as proof of that layer's weights.
    def other_weights() -> Iterator[tuple[str, torch.Tensor]]:
        for name, weight in weights:
            if name != WEIGHT:
                yield name, weight
                continue
            for index, layer in layers.items():
                checkpoint.check_weight(weight, layer.config.hidden_size)
                matrix = layer.rot.weight
                getattr(matrix, "weight_loader", default_weight_loader)(matrix, weight)
                layer.awaits_rot = False
                filled.add(draft._rewrite_spec_layer_name(int(index), name))

    loaded = original(draft, other_weights())
    if checkpoint.flagged and any(layer.awaits_rot for layer in layers.values()):
        raise checkpoint.missing_weight()
    return loaded | filled


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import drafts, testbed

    testbed.leave_to(plugins.RBLN, plugins.ASCEND_WITH_ROT)
    module, targets = testbed.model_module("deepseek_mtp"), testbed.model_module("deepseek_v2")
    if not hasattr(targets, "GlmMoeDsaForCausalLM"):
        raise NotApplicable("this release has no GLM-5")
    settings = drafts.settings(layers=2, description={FLAG: True})
    predictor = drafts.build(module.DeepSeekMultiTokenPredictor, settings)
    matrix = testbed.noise(drafts.WIDTH, drafts.WIDTH)
    norms = [(f"model.layers.{i}.enorm.weight", drafts.Norm().weight) for i in predictor.layers]
    with defect_if_raises(KeyError, ValueError):
        target = drafts.hollow_deepseek(targets.GlmMoeDsaForCausalLM, settings)
        target.load_weights([(WEIGHT, matrix)])
    draft = drafts.hollow_deepseek(module.DeepSeekMTP, settings, model=predictor)
    draft.load_weights([(WEIGHT, matrix), *norms])

    positions, embeddings, previous = drafts.inputs()
    turned = previous.cpu().double() @ matrix.cpu().double().T
    return drafts.measure(
        *(
            (
                drafts.draft_step(predictor, positions, embeddings, previous, step)[0],
                drafts.expected(predictor, positions, embeddings, turned, step=step),
            )
            for step in range(2)
        )
    )
