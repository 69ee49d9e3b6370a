"""Finds and reads a model's config, and the names of its weights. It never reads a weight."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rope_shim.checking.read.limits import MAX_DEPTH, BadInput
from rope_shim.core.errors import describe

MEGABYTE = 1_000_000
CONFIG_LIMIT = 10 * MEGABYTE
INDEX_LIMIT = 100 * MEGABYTE  # safetensors' own limit for a header
INDEX = "model.safetensors.index.json"
CONFIG, PARAMS = "config.json", "params.json"

_GGUF = re.compile(r"\.gguf$|gguf:\w+$", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_hub_id(model: str) -> bool:
    looks_local = model.endswith(".json") or os.path.exists(model)
    return not looks_local and bool(_HUB_ID.fullmatch(model))


def find_config(
    model: str,
    revision: str | None = None,
    config_format: str = "auto",
    prefer_mistral: bool = False,
) -> Path:
    """Newer releases `prefer_mistral`'s format where a folder has its weights as well."""
    if _GGUF.search(model):
        raise BadInput(f"{model} is GGUF, which check cannot read: name the model's config.json")
    names = {"hf": [CONFIG], "mistral": [PARAMS]}.get(config_format, [CONFIG, PARAMS])
    if is_hub_id(model):
        return _download(model, names, revision)
    if not os.path.isdir(model):
        return Path(model)
    if prefer_mistral and any(Path(model).glob("consolidated*.safetensors")):
        names.reverse()
    paths = [Path(model, name) for name in names]
    if not any(map(Path.exists, paths)) and (gguf := next(Path(model).glob("*.gguf"), None)):
        return find_config(str(gguf))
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


def weight_names(model: str, revision: str | None = None) -> list[str]:
    """From the checkpoint's index, or else from the headers of the safetensors files at hand."""
    is_remote = is_hub_id(model)
    index = (
        _download(model, [INDEX], revision) if is_remote else find_config(model).with_name(INDEX)
    )
    if index.exists():
        names = read_json(index, INDEX_LIMIT).get("weight_map")
        if not isinstance(names, dict):
            raise BadInput(f"{index} has no weight_map")
        return list(names)
    files = sorted(index.parent.glob("*.safetensors"))
    if not files:
        raise BadInput(f"there is no {INDEX} or safetensors file beside the config")
    return [name for file in files for name in _names_in(file)]


def _names_in(path: Path) -> list[str]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            return list(file.keys())
    except (OSError, SafetensorError) as error:
        raise BadInput(f"cannot read {path}: {error}") from None


def _download(repository: str, names: Sequence[str], revision: str | None) -> Path:
    """The first of these files that the repository has."""
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, names[0], revision=revision))
    except Exception as error:
        with suppress(BadInput):
            if names[1:]:
                return _download(repository, names[1:], revision)
        raise BadInput(
            f"{repository} is not a path here, and the hub did not give its {names[0]} "
            f"({describe(error)})"
        ) from None
