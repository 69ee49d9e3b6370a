"""The model to be checked, as far as that can be read without vLLM."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from rope_shim.checking.read import files, limits, mistral_format, rope_settings, spellings
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.checking.read.spellings import Json

_ABOUT_THE_WHOLE = ("architectures", "model_type")


@dataclass(frozen=True)
class Model:
    path: Path
    document: Json  # as in that file
    line: ServeLine

    @classmethod
    def read(cls, line: ServeLine, prefer_mistral: bool = False) -> Model:
        """Raises `BadInput` for whatever is wrong at sight."""
        source = replace(line.source, name=line.options.get("hf_config_path") or line.model)
        given = line.options.get("config_format", "auto")
        path = files.find_config(
            source.redirected(), getattr(given, "value", given), prefer_mistral
        )
        model = cls(path, files.read_json(path), line)
        limits.check_document(model.document, "the config")
        limits.check_document(line.overrides, "--hf-overrides")
        limits.check_asked_length(line.options.get("max_model_len"))
        length = rope_settings.read_length(model.text)
        for settings in rope_settings.read_ropes(model.text).values():
            limits.check_table(settings, length)
        return model

    @property
    def is_mistrals(self) -> bool:
        return self.path.name == files.PARAMS

    @cached_property
    def meant(self) -> dict[str, Any]:
        """The whole config in transformers' format, with the overrides as the user meant them."""
        document = mistral_format.translate(self.document) if self.is_mistrals else self.document
        document = _as_trained(document)
        overrides = self.line.overrides
        outer = {key: each for key, each in overrides.items() if key in _ABOUT_THE_WHOLE}
        rest = {key: each for key, each in overrides.items() if key not in outer}
        text = spellings.with_overrides(document, rest)
        return {**spellings.with_text(document, text), **outer}

    @cached_property
    def text(self) -> Json:
        return spellings.text_config(self.meant)


def _as_trained(document: Json) -> Json:
    """Less `rope_parameters`, where transformers 4 was given another theta or width beside it."""
    text = spellings.text_config(document)
    stale = text.get("rope_parameters")
    if not (isinstance(stale, dict) and str(document.get("transformers_version")).startswith("4.")):
        return document
    stale = stale.get("full_attention", stale)
    clashes = [
        name
        for setting in ("rope_theta", "partial_rotary_factor")
        for name in spellings.TOP_LEVEL[setting]
        if setting in stale and text.get(name) not in (None, stale[setting])
    ]
    installed = (each.version for each in metadata.distributions(name="transformers"))
    if not (clashes and next(installed, "").startswith("4.")):
        return document
    from transformers import CONFIG_MAPPING

    if text.get("model_type") not in CONFIG_MAPPING:
        return document
    blank = CONFIG_MAPPING[text["model_type"]]()
    if all(text[name] == getattr(blank, name, text[name]) for name in clashes):
        return document  # it only filled in its defaults
    return spellings.with_text(document, {k: v for k, v in text.items() if k != "rope_parameters"})
