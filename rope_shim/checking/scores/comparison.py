"""Compares a miniature of the user's model in vLLM with the same in transformers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from rope_shim.checking.blame import RopeFailure
from rope_shim.checking.result import (
    CRASH,
    LENGTH,
    MODEL,
    REFUSED,
    Comparison,
    Fault,
    NotCompared,
    Result,
    tolerance,
)
from rope_shim.checking.scores import diagnosis, in_transformers, media_positions
from rope_shim.checking.scores.in_vllm import VllmModel, read_weights
from rope_shim.checking.scores.layers import Expected
from rope_shim.checking.scores.miniature import Miniature, Refused
from rope_shim.checking.table.comparison import judge_tables


class ModelComparison:
    """The right answers are worked out once. `run` builds vLLM's side afresh."""

    def __init__(self, miniature: Miniature) -> None:
        self._miniature = miniature
        self._specs, self._positions = miniature.specs, miniature.positions
        self._text = miniature.model.text
        self._readings: list[Expected] = []
        self._unread: tuple[str, ...] = ()
        try:
            self._ask_transformers()
        except NotCompared as reason:
            self._no_model = str(reason)

    def run(self) -> Result:
        model = None
        try:
            model = self._miniature.in_vllm()
            if not self._specs:
                return Result(unchecked=("any rope: the config has no rope settings",))
            model.build()
            result = self._by_model(model)
            result = replace(result, faults=result.faults or self._past_the_table(model))
        except Refused as refusal:
            refused = dict.fromkeys(self._specs, Comparison(False, failure=refusal.cause))
            return Result(MODEL, refused, (Fault(REFUSED, refusal.cause),))
        except RopeFailure as failure:
            fault = Fault(CRASH, str(failure))
            if failure.out_of_range:
                fault = Fault(LENGTH, f"no row for position {self._positions[-1]:,}")
            crashed = dict.fromkeys(self._specs, Comparison(False, failure=str(failure)))
            return Result(MODEL, crashed, (fault,))
        except NotCompared as reason:  # the constructor stopped, and may have built a rope by then
            ropes = model.ropes if model and len(self._specs) == 1 else []
            result = self._by_table(ropes) if ropes else Result()
            result = replace(result, unchecked=(f"the model: {reason}", *result.unchecked))
        if model and (positions := media_positions.judge(model.model_config)):
            result = replace(result, faults=result.faults + positions.faults)
            result = replace(result, left_out=result.left_out + positions.left_out)
        if self._text.get("dual_chunk_attention_config"):
            result = replace(result, unchecked=(*result.unchecked, "dual chunk attention"))
        return result

    def _past_the_table(self, model: VllmModel) -> tuple[Fault, ...]:
        """Without a patch, vLLM may admit longer prompts than any that were tried."""
        admitted = model.model_config.max_model_len
        tables = (rope.cos_sin_cache for rope in model.ropes if hasattr(rope, "cos_sin_cache"))
        rows = max(map(len, tables), default=admitted)
        if admitted <= max(rows, self._miniature.served_length):
            return ()
        return (Fault(LENGTH, f"it admits {admitted:,} tokens, and has rows for {rows:,}"),)

    def _ask_transformers(self) -> None:
        reference = in_transformers.TransformersModel(self._miniature.small.meant)
        self._unread = in_transformers.unread(reference.whole, self._text, self._specs)
        reference.save_weights(self._miniature.folder / "weights")
        self._weights = read_weights(self._miniature.folder / "weights")
        self._readings = reference.expect(self._specs, self._positions)

    def _by_table(self, ropes: list[Any]) -> Result:
        return judge_tables(
            ropes, self._specs, {**self._miniature.filled, **self._text}, self._positions
        )

    def _by_model(self, model: VllmModel) -> Result:
        try:
            if not self._readings:
                raise NotCompared(self._no_model)
            model.load(self._weights)
            control = partial(model.run, control=True)
            found = diagnosis.judge(model.run(), control, self._readings, self._positions)
        except NotCompared as reason:
            result = self._by_table(model.ropes)
            return replace(result, left_out=(f"attention scores: {reason}", *result.left_out))
        ropes = {layer: self._of_layer_type(found, layer) for layer in self._specs}
        if any(spec.kind in ("longrope", "dynamic") for spec in self._specs.values()):
            # One long prompt shows neither what a short one gets, nor a leak within a batch.
            table = self._by_table(model.ropes)
            if not found.faults and any(each.failure for each in table.ropes.values()):
                return replace(table, unchecked=(), left_out=())
            for layer, each in table.ropes.items():
                differences = dict.fromkeys((*ropes[layer].differences, *each.differences))
                ropes[layer] = replace(ropes[layer], differences=tuple(differences))
        # Without a setting that it ignores, transformers is no judge either way.
        faults = () if self._unread else found.faults
        return Result(MODEL, {} if self._unread and found.faults else ropes, faults, self._unread)

    def _of_layer_type(self, found: diagnosis.Judgement, layer_type: str) -> Comparison:
        types = self._miniature.filled.get("layer_types") or ()
        numbers = {number for number, each in enumerate(types) if each == layer_type}
        names = [name for name in found.errors if diagnosis.number_of(name) in numbers]
        names = names or list(found.errors)
        errors = tuple(map(max, zip(*(found.errors[name] for name in names))))
        right = not any(set(fault.layers) & set(names) for fault in found.faults)
        exact = all(error <= tolerance(at) for error, at in zip(errors, self._positions))
        return Comparison(right, errors, () if exact else found.differences)
