"""Finds and reads a model's config."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import MAX_DEPTH, BadInput

MEGABYTE = 1_000_000
CONFIG_LIMIT = 10 * MEGABYTE
CONFIG, PARAMS = "config.json", "params.json"

_GGUF = re.compile(r"\.gguf$|gguf:\w+$", re.IGNORECASE)


def find_config(source: Source, config_format: str = "auto", prefer_mistral: bool = False) -> Path:
    """Newer releases `prefer_mistral`'s format where a folder has its weights as well."""
    model = source.name
    if _GGUF.search(model):
        raise BadInput(f"{model} is GGUF, which check cannot read: name the model's config.json")
    names = {"hf": [CONFIG], "mistral": [PARAMS]}.get(config_format, [CONFIG, PARAMS])
    if source.is_remote:
        return _first_of(source, names)
    if "://" in model:
        raise BadInput(f"check cannot read {model}: name a folder that holds its config.json")
    if not os.path.isdir(model):
        return Path(model)
    if prefer_mistral and any(Path(model).glob("consolidated*.safetensors")):
        names.reverse()
    paths = [Path(model, name) for name in names]
    if not any(map(Path.exists, paths)) and (gguf := next(Path(model).glob("*.gguf"), None)):
        return find_config(Source(str(gguf)))
    return next(filter(Path.exists, paths), paths[0])


def read_json(path: Path, limit: int = CONFIG_LIMIT) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(b"GGUF"):
        raise BadInput(f"{path} is GGUF, which check cannot read: name the model's config.json")
    if len(content) > limit:
        raise BadInput(f"{path} is over {limit // MEGABYTE} MB, so it is not a model's config")
    return parse_json(content, str(path))


def parse_json(content: str | bytes, name: str) -> dict[str, Any]:
    try:
        document = json.loads(content)  # given bytes, this copes with a BOM and with UTF-16
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply: the limit is {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise BadInput(f"{name} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadInput(f"{name} is not a JSON object")
    return document


def _first_of(source: Source, names: Sequence[str]) -> Path:
    try:
        return source.fetch(names[0])
    except BadInput:
        for name in names[1:]:
            with suppress(BadInput):
                return source.fetch(name)
        raise
