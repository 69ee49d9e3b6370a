"""Moves a draft's final norm from `compute_logits` into its layer.

The target hands the first draft step a normed state, so later steps must get one too. Half of the
move would leave the logits with two norms or none. So both halves ask `_returns_normed`, and it
says yes only if the layer, its predictor and its draft all run code that was wrapped here. Whoever
overrides any of that, or puts the layer in a predictor of their own, keeps vLLM's way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rope_shim.compat import features, serving
from rope_shim.core.swaps import Function, Target

_HEAD_NORMS = "_head_norms"  # set on a layer whose state may reach another `compute_logits`
_NORMED_BY = "_normed_by"  # the innermost wrapper, since a state does not show that it is normed


def move_norm(
    target: Target,
    family: str,
    draft_class: str,
    *,
    built: Callable[[Any], None] = lambda layer: None,
    returned: Callable[[Any], Any] = lambda output: output,
) -> None:
    """`built` is shown each new layer, and `returned` may change what the predictor returns."""
    layer, predictor = f"{family}MultiTokenPredictorLayer", f"{family}MultiTokenPredictor"
    norm_in_layer(target, layer)
    _no_norm_in_logits(target, predictor)

    @target.wrap(f"{layer}.__init__")
    def until_adopted(original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        setattr(layer, _HEAD_NORMS, True)
        vars(layer).setdefault(_NORMED_BY, target.patch_id)
        built(layer)

    @target.wrap(f"{predictor}.__init__")
    def adopt(original: Function, predictor: Any, *args: Any, **kwargs: Any) -> None:
        original(predictor, *args, **kwargs)
        _mark(predictor, head_norms=not _is_ours(predictor.compute_logits))
        if serving.draft_tokens() != 1 and any(map(_returns_normed, predictor.layers.values())):
            target.acted(changes_keys=False)

    @target.wrap(f"{predictor}.forward")
    def whoever_built_it(original: Function, predictor: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_ours(type(predictor).compute_logits):  # a subclass may skip our constructors
            _mark(predictor, head_norms=True)
        return returned(original(predictor, *args, **kwargs))

    stock_draft = getattr(target.module, draft_class)

    @target.wrap(f"{draft_class}.__init__")
    def unless_overridden(original: Function, draft: Any, *args: Any, **kwargs: Any) -> None:
        original(draft, *args, **kwargs)
        if type(draft).compute_logits is not stock_draft.compute_logits:
            _mark(draft.model, head_norms=True)


def norm_in_layer(target: Target, layer_class: str) -> None:
    @target.wrap(f"{layer_class}.forward")
    def return_normed(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        output = original(layer, *args, **kwargs)
        is_done = getattr(layer, _NORMED_BY, target.patch_id) != target.patch_id
        if is_done or not _returns_normed(layer):
            return output
        if isinstance(output, tuple):  # upstream's later form: (for the logits, normed)
            return output[1], output[1]
        return layer.shared_head(output)

    getattr(target.module, layer_class).forward.moves_norm = True


def _no_norm_in_logits(target: Target, predictor_class: str) -> None:
    inputs, predictor_type = ["hidden_states"], getattr(target.module, predictor_class)
    if features.logits_take_sampling_metadata(predictor_type):
        inputs.append("sampling_metadata")

    @target.wrap(f"{predictor_class}.compute_logits")
    def head_only(original: Function, predictor: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip([*inputs, "spec_step_idx"], args), **kwargs)
        step = given.get("spec_step_idx", 0) % predictor.num_mtp_layers
        layer = predictor.layers[str(predictor.mtp_start_layer_idx + step)]
        if not _returns_normed(layer):
            return original(predictor, *args, **kwargs)
        return predictor.logits_processor(layer.shared_head.head, *(given[each] for each in inputs))

    predictor_type.compute_logits.moves_norm = True


def _mark(predictor: Any, *, head_norms: bool) -> None:
    for layer in predictor.layers.values():
        if getattr(layer, _HEAD_NORMS, False) != head_norms:  # a trace must find nothing to write
            setattr(layer, _HEAD_NORMS, head_norms)


def _returns_normed(layer: Any) -> bool:
    return _is_ours(type(layer).forward) and not getattr(layer, _HEAD_NORMS, False)


def _is_ours(method: Function) -> bool:
    return getattr(method, "moves_norm", False)
