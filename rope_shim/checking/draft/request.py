"""Finds the draft that a serve line asks for, and has vLLM make the server's config around it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rope_shim.checking.draft.checkpoint import Checkpoint
from rope_shim.checking.read import engine_config, weights
from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.read.weights import Weights
from rope_shim.compat import speculation
from rope_shim.harness import configs, quantising

_CONFIG = "speculative_config"
_NAMING_FLAGS = ("spec_model", "speculative_model")
_NO_CHECKPOINT = re.compile(r"\[?ngram\w*\]?|suffix|extract_hidden_states|\w+(\.\w+)+")
_IN_A_LATER_LAYER = re.compile(r"layers\.[1-9]")


class Request:
    """The line at its full size and with its quantisation, where a miniature has neither."""

    def __init__(self, model: Model, folder: Path) -> None:
        self._folder, self._options = folder, engine_config.options_of(model.line)
        self._target = Checkpoint(model.line.source.redirected(), model.path, model.document)
        self._options["config_format"] = "mistral" if model.is_mistrals else "auto"
        given = self._options[_CONFIG] = dict(self._options.get(_CONFIG) or {})
        given.pop("draft_tensor_parallel_size", None)
        named = [self._options.get(flag) for flag in _NAMING_FLAGS] + [given.get("model")]
        self._name = next(filter(None, named), None)
        self._draft = self._find(
            Source(str(self._name), given.get("revision"), model.line.source.token)
        )
        self._tensors: Weights | None = None

    @property
    def document(self) -> Json:
        """The draft's config, as it is in its file."""
        return (self._draft or self._target).document

    def config(self) -> Any:
        """vLLM's `VllmConfig`, under the patches that are on at the moment."""
        options = {**self._options, _CONFIG: dict(self._options[_CONFIG])}
        is_apart = self._draft is not self._target
        target = self._target.copy_into(self._folder, None if is_apart else self._tensors)
        draft = (
            self._draft.copy_into(self._folder, self._tensors)
            if self._draft and is_apart
            else target
        )
        if self._draft and self._name:
            for place, key in ((options[_CONFIG], "model"), *((options, f) for f in _NAMING_FLAGS)):
                place.update({key: str(draft)} if place.get(key) == self._name else {})
        options[_CONFIG] = options[_CONFIG] or None
        given = {key: each for key, each in options.items() if each is not None}
        with quantising.as_on_any_device():
            return configs.engine_config(target, given)

    def add_weights(self, spec: Any) -> Weights:
        """Of the target's own layers only the first, since a large model has 100,000 names."""

        def choose(names: Iterable[str]) -> set[str]:
            names = list(names)
            others = (name for name in names if not _IN_A_LATER_LAYER.search(name))
            return {*speculation.own_weights(spec, names), *others}

        holder = self._draft or self._target
        self._tensors = weights.read(holder.source, holder.config.parent, choose)
        return self._tensors

    def in_users_words(self, text: str) -> str:
        """With the names that the user gave, in place of their copies'."""
        for each in filter(None, (self._draft, self._target)):
            text = each.named_in(text)
        return text

    def _find(self, source: Source) -> Checkpoint | None:
        """None where the name is a method's, or a class's."""
        if not self._name or source.name == self._target.source.name:
            return self._target
        with suppress(OSError):
            if Path(source.name).samefile(self._target.config.parent):
                return self._target
        if _NO_CHECKPOINT.fullmatch(source.name) and not Path(source.name).exists():
            return None
        try:
            return Checkpoint.read(source)
        except BadInput as error:
            raise BadInput(f"the draft: {error}") from None
