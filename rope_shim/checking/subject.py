"""The model to be checked, as far as that can be read without vLLM."""

from __future__ import annotations

from dataclasses import dataclass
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
