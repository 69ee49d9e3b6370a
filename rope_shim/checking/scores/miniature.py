"""The user's model made small, with the ropes that it should have and where to compare them."""

from __future__ import annotations

import copy
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from rope_shim.checking.blame import cause_of
from rope_shim.checking.read import limits, spellings
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers, shrinking
from rope_shim.checking.table.one_rope import sample_positions
from rope_shim.compat import features
from rope_shim.harness import configs
from rope_shim.probing.reference.scaling import Spec

SAMPLES = 40


class Miniature:
    """Made once. Every comparison starts from it, and none goes back to the user's file."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self.folder = model, folder
        try:
            whole = self._parsed(model)
        except Exception as error:
            cause = _refusal(model, error)
            raise BadInput(f"this vLLM does not accept the model: {cause}") from None
        self.served_length: int = whole.max_model_len
        limits.check_length(self.served_length)
        self.filled = _with_defaults(model, whole)
        self.specs = read_specs(model.text, self.filled, self.served_length)
        specs = list(self.specs.values()) or [Spec(0, self.served_length)]
        spread = (sample_positions(spec, self.served_length, SAMPLES) for spec in specs)
        self.positions: list[int] = sorted(set().union(*spread))
        self.small = _shrunk(model, self.filled)

    def parse(self) -> Any:
        """vLLM's `ModelConfig`, under the patches that are on at the moment."""
        return self._parsed(self.small)

    def _parsed(self, model: Model) -> Any:
        options = dict(model.line.options)
        if model.is_mistrals:
            options["config_format"] = "mistral"
        if "hf_overrides" in options:
            options["hf_overrides"] = shrinking.cleaned(options["hf_overrides"])
        folder = Path(tempfile.mkdtemp(dir=self.folder))  # vLLM remembers what a path held
        document = shrinking.cleaned(model.document)
        return configs.parse_in(folder, document, model.file_name, **options)


def _refusal(model: Model, error: Exception) -> str:
    from vllm.model_executor.models import ModelRegistry

    names = model.document.get("architectures")
    if isinstance(names, list) and names and not any(str(n) in ModelRegistry.models for n in names):
        return f"it has no {names[0]}"
    return cause_of(error)


def _with_defaults(model: Model, model_config: Any) -> spellings.Json:
    """The language model's config as its class fills it in: transformers', or else vLLM's."""
    try:
        return dict(in_transformers.text_part(in_transformers.parse(model.meant)).to_dict())
    except NotCompared:
        filled = dict(spellings.text_config(model_config.hf_text_config.to_dict()))
    if not features.get_rope_takes_rope_parameters():
        filled.pop("rope_parameters", None)
    return filled


def _shrunk(model: Model, filled: spellings.Json) -> Model:
    changes = shrinking.changes_for(
        model.document if model.is_mistrals else {**filled, **model.text}
    )
    options = copy.deepcopy(model.line.options)
    if "hf_overrides" in options:
        options["hf_overrides"] = shrinking.shrink(options["hf_overrides"], changes, add=False)
    line = replace(model.line, options=options)
    return replace(model, document=shrinking.shrink(model.document, changes), line=line)
