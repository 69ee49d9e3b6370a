"""The user's model made small, with the ropes that it should have and where to compare them."""

from __future__ import annotations

import copy
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rope_shim.checking.read import engine_config, files, limits, serve_line, spellings
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers, shrinking
from rope_shim.checking.scores.in_vllm import VllmModel
from rope_shim.checking.table.one_rope import sample_positions
from rope_shim.compat import features
from rope_shim.core.errors import describe_whole
from rope_shim.harness import configs
from rope_shim.probing.reference.scaling import Spec

SAMPLES = 40


class Refused(BadInput):
    """vLLM would not start on this line."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"this vLLM does not accept the line: {cause}")
        self.cause = cause


class Miniature:
    """Made once. Every comparison starts from it, and none goes back to the user's file."""

    def __init__(self, model: Model, folder: Path, bare_config: Any) -> None:
        """`bare_config` is a `VllmConfig` that knows nothing of the line."""
        self.model, self.folder, self._bare_config = model, folder, bare_config
        self.whole = whole = self.parse(model)[1]  # the `ModelConfig`, at its full size
        self.served_length: int = whole.max_model_len
        self.dtype = whole.dtype
        limits.check_length(self.served_length)
        self.filled = _with_defaults(model, whole)
        self.specs = read_specs(model.text, self.filled, self.served_length)
        specs = list(self.specs.values()) or [Spec(0, self.served_length)]
        spread = (sample_positions(spec, self.served_length, SAMPLES) for spec in specs)
        self.positions: list[int] = sorted(set().union(*spread))
        sized = model.document if model.is_mistrals else {**self.filled, **model.text}
        self.small = changed(model, shrinking.changes_for(sized))

    def in_vllm(self, dtype: Any = "float32") -> VllmModel:
        """Not yet built, and under the patches that are on at the moment. Raises `Refused`."""
        if words := self.model.line.shims_own:
            try:
                serve_line.read(words)
            except BadInput as error:
                raise Refused(str(error).partition(": ")[2]) from None
        small = replace(self.small, line=self.small.line.but(dtype=dtype))
        try:
            return VllmModel(*self.parse(small), self.positions)
        except Refused as error:
            self.parse(self.model)
            raise NotCompared(f"vLLM does not accept the miniature: {error.cause}") from None

    def parse(self, model: Model) -> tuple[Any, Any]:
        """vLLM's `VllmConfig` and `ModelConfig`, with no draft and no quantisation."""
        options = shrinking.cleaned(engine_config.options_of(model.line))
        options = {key: each for key, each in options.items() if key not in model.line.speculation}
        options.update({"config_format": "mistral"} if model.is_mistrals else {})
        options.update(quantization=None, enforce_eager=True)
        folder = Path(tempfile.mkdtemp(dir=self.folder))  # vLLM remembers what a path held
        name = files.PARAMS if model.is_mistrals else files.CONFIG
        configs.write(folder, shrinking.cleaned(model.document), name)
        with suppress(Exception):  # if the line is at fault, its `Request` will say so
            config = configs.engine_config(folder, options)
            return config, config.model_config
        try:
            return self._bare_config, configs.model_config(folder, options)
        except Exception as error:
            raise Refused(_cause(model, error).replace(str(folder), model.line.model)) from None


def _cause(model: Model, error: Exception) -> str:
    from vllm.model_executor.models import ModelRegistry

    said, names = describe_whole(error), model.document.get("architectures")
    if isinstance(names, list) and names and not any(str(n) in ModelRegistry.models for n in names):
        return f"it has no {names[0]}" if "architecture" in said else said
    return said


def _with_defaults(model: Model, model_config: Any) -> spellings.Json:
    """The language model's config as its class fills it in: transformers', or else vLLM's."""
    try:
        return dict(in_transformers.text_part(in_transformers.parse(model.meant)).to_dict())
    except NotCompared:
        filled = dict(spellings.text_config(model_config.hf_text_config.to_dict()))
    if not features.get_rope_takes_rope_parameters():
        filled.pop("rope_parameters", None)
    return filled


def changed(model: Model, changes: spellings.Json) -> Model:
    """In its file, and in any override of the same settings."""
    options = copy.deepcopy(model.line.options)
    if "hf_overrides" in options:
        options["hf_overrides"] = shrinking.shrink(options["hf_overrides"], changes, add=False)
    line = replace(model.line, options=options)
    return replace(model, document=shrinking.shrink(model.document, changes), line=line)
