"""The model to be checked, as far as that can be read without vLLM."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import metadata
from typing import Any

from rope_shim.checking import config, limits, mistral_format, source
from rope_shim.checking.config import Json
from rope_shim.checking.serve_line import ServeLine


@dataclass(frozen=True)
class Subject:
    file_name: str
    document: Json  # as in that file
    line: ServeLine

    @classmethod
    def read(cls, model: str, line: ServeLine, prefer_mistral: bool = False) -> Subject:
        """Raises `BadInput` for whatever is wrong at sight."""
        path = source.find_config(
            line.config_path or model, line.revision, line.config_format, prefer_mistral
        )
        name = mistral_format.FILE if path.name == mistral_format.FILE else "config.json"
        subject = cls(name, source.read_json(path), line)
        limits.check_document(subject.document, "the config")
        limits.check_document(line.overrides, "--hf-overrides")
        limits.check_length(line.options.get("max_model_len") or 0, "--max-model-len")
        length = config.read_length(subject.text)
        for settings in config.read_ropes(subject.text).values():
            limits.check_table(settings, length)
        return subject

    @property
    def meant(self) -> dict[str, Any]:
        """The whole config in transformers' format, with the overrides as the user meant them."""
        is_mistral = self.file_name == mistral_format.FILE
        document = mistral_format.translate(self.document) if is_mistral else self.document
        document = _as_trained(document)
        overrides = self.line.overrides
        outer: dict[str, Any] = {
            key: overrides[key] for key in ("architectures", "model_type") if key in overrides
        }
        text = config.with_overrides(
            document, {k: v for k, v in overrides.items() if k not in outer}
        )
        return {**config.with_text(document, text), **outer}

    @property
    def text(self) -> Json:
        return config.text_config(self.meant)


def _as_trained(document: Json) -> Json:
    """Less `rope_parameters`, where transformers 4 was given another theta or width beside it."""
    text = config.text_config(document)
    stale = text.get("rope_parameters")
    if not (isinstance(stale, dict) and str(document.get("transformers_version")).startswith("4.")):
        return document
    stale = stale.get("full_attention", stale)
    names = ("rope_theta", "partial_rotary_factor")
    clashes = [
        name for name in names if name in stale and text.get(name) not in (None, stale[name])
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
    return config.with_text(document, {k: v for k, v in text.items() if k != "rope_parameters"})
