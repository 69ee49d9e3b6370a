"""Compares a miniature of the user's model in vLLM with the same in transformers."""

from __future__ import annotations

import copy
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rope_shim.checking import (
    by_table,
    config,
    diagnosis,
    limits,
    media_positions,
    miniature,
    oracle,
    served,
)
from rope_shim.checking.compare import Comparison, sample_positions, tolerance
from rope_shim.checking.diagnosis import Fault
from rope_shim.checking.limits import BadInput
from rope_shim.checking.observation import Expected, NotCompared
from rope_shim.checking.result import MODEL, Result
from rope_shim.checking.specs import read_specs
from rope_shim.checking.subject import Subject
from rope_shim.compat import features
from rope_shim.probing.reference.scaling import Spec

SAMPLES = 40


class ModelComparison:
    """The miniature and the right answers are made once. `run` builds vLLM's side afresh."""

    def __init__(self, subject: Subject, vllm_config: Any, folder: Path) -> None:
        self._vllm_config, self._folder = vllm_config, folder
        self._subject = subject
        try:
            whole = self.parse(subject)
        except Exception as error:
            cause = _refusal(subject, error)
            raise BadInput(f"this vLLM does not accept the model: {cause}") from None
        self.served_length: int = whole.max_model_len
        limits.check_length(self.served_length)
        self._filled = _with_defaults(subject, whole)
        self.specs = read_specs(subject.text, self._filled, self.served_length)
        specs = list(self.specs.values()) or [Spec(0, self.served_length)]
        spread = (sample_positions(spec, self.served_length, SAMPLES) for spec in specs)
        self.positions: list[int] = sorted(set().union(*spread))
        self.small = _shrunk(subject, self._filled)
        self._readings: list[Expected] = []
        self._unread: tuple[str, ...] = ()
        try:
            self._ask_transformers()
        except NotCompared as reason:
            self._no_model = str(reason)

    def parse(self, subject: Subject) -> Any:
        options = dict(subject.line.options)
        if subject.file_name != "config.json":
            options["config_format"] = "mistral"
        if "hf_overrides" in options:
            options["hf_overrides"] = miniature.cleaned(options["hf_overrides"])
        folder = Path(tempfile.mkdtemp(dir=self._folder))  # vLLM remembers what a path held
        return served.parse(
            miniature.cleaned(subject.document), folder, subject.file_name, **options
        )

    def run(self) -> Result:
        if not self.specs:
            return Result(unchecked=("any rope: the config has no rope settings",))
        model = None
        try:
            with served.blamed("read the config"):
                model = served.Served(self._vllm_config, self.parse(self.small), self.positions)
            model.build()
            result = self._by_model(model)
        except served.RopeFailure as failure:
            fault = Fault(diagnosis.CRASH, str(failure))
            if failure.out_of_range:
                fault = Fault(diagnosis.LENGTH, f"no row for position {self.positions[-1]:,}")
            crashed = dict.fromkeys(self.specs, Comparison(False, failure=str(failure)))
            return Result(MODEL, crashed, (fault,))
        except NotCompared as reason:  # the constructor stopped, and may have built a rope by then
            ropes = model.ropes if model and len(self.specs) == 1 else []
            result = self._by_table(ropes) if ropes else Result()
            result = replace(result, unchecked=(f"the model: {reason}", *result.unchecked))
        if model and (positions := media_positions.judge(model.model_config)):
            faults, left_out = (
                result.faults + positions.faults,
                result.left_out + positions.left_out,
            )
            result = replace(result, faults=faults, left_out=left_out)
        if self._subject.text.get("dual_chunk_attention_config"):
            result = replace(result, unchecked=(*result.unchecked, "dual chunk attention"))
        return result

    def target(self) -> tuple[Any, list[Any]]:
        """For a draft: the miniature's config as it is parsed, and the ropes of its layers."""
        model = served.Served(self._vllm_config, self.parse(self.small), self.positions)
        with suppress(NotCompared):
            model.build()
        return self.parse(self.small), model.ropes

    def _ask_transformers(self) -> None:
        reference = oracle.Oracle(self.small.meant)
        others = config.other_rope_keys(self._subject.text)
        if any(spec.get("llama_4_scaling_beta") for spec in self.specs.values()):
            others.append("llama_4_scaling_beta")
        self._unread = tuple(
            f"what {key} should do: transformers does not read it"
            for key in others
            if not reference.reads(key)
        )
        reference.save_weights(self._folder / "weights")
        self._weights = served.read_weights(self._folder / "weights")
        self._readings = reference.expect(self.specs, self.positions)

    def _by_table(self, ropes: list[Any]) -> Result:
        return by_table.judge(
            ropes, self.specs, {**self._filled, **self._subject.text}, self.positions
        )

    def _by_model(self, model: served.Served) -> Result:
        try:
            if not self._readings:
                raise NotCompared(self._no_model)
            model.load(self._weights)
            control = partial(model.run, control=True)
            found = diagnosis.judge(model.run(), control, self._readings, self.positions)
        except NotCompared as reason:
            result = self._by_table(model.ropes)
            return replace(result, left_out=(f"attention scores: {reason}", *result.left_out))
        ropes = {layer: self._of_layer_type(found, layer) for layer in self.specs}
        if any(spec.kind == "longrope" for spec in self.specs.values()):
            # One prompt cannot show a request's table leaking into the rest of its batch.
            table = self._by_table(model.ropes)
            if not found.faults and any(each.failure for each in table.ropes.values()):
                return replace(table, unchecked=(), left_out=())
        # Without a setting that it ignores, transformers is no judge either way.
        faults = () if self._unread else found.faults
        return Result(MODEL, {} if self._unread and found.faults else ropes, faults, self._unread)

    def _of_layer_type(self, found: diagnosis.Judgement, layer_type: str) -> Comparison:
        types = self._filled.get("layer_types") or ()
        numbers = {number for number, each in enumerate(types) if each == layer_type}
        names = [name for name in found.errors if diagnosis.number_of(name) in numbers]
        names = names or list(found.errors)
        errors = tuple(map(max, zip(*(found.errors[name] for name in names))))
        right = not any(set(fault.layers) & set(names) for fault in found.faults)
        exact = all(error <= tolerance(at) for error, at in zip(errors, self.positions))
        return Comparison(right, errors, () if exact else found.differences)


def _refusal(subject: Subject, error: Exception) -> str:
    from vllm.model_executor.models import ModelRegistry

    names = subject.document.get("architectures")
    if isinstance(names, list) and names and not any(str(n) in ModelRegistry.models for n in names):
        return f"it has no {names[0]}"
    return served.cause_of(error)


def _with_defaults(subject: Subject, model_config: Any) -> config.Json:
    """The language model's config as its class fills it in: transformers', or else vLLM's."""
    try:
        return dict(oracle.text_part(oracle.parse(subject.meant)).to_dict())
    except NotCompared:
        filled = dict(config.text_config(model_config.hf_text_config.to_dict()))
    if not features.get_rope_takes_rope_parameters():
        filled.pop("rope_parameters", None)
    return filled


def _shrunk(subject: Subject, filled: config.Json) -> Subject:
    is_mistral = subject.file_name != "config.json"
    changes = miniature.changes_for(subject.document if is_mistral else {**filled, **subject.text})
    options = copy.deepcopy(subject.line.options)
    if "hf_overrides" in options:
        options["hf_overrides"] = miniature.shrink(options["hf_overrides"], changes, add=False)
    line = replace(subject.line, options=options)
    return replace(subject, document=miniature.shrink(subject.document, changes), line=line)
