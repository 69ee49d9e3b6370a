"""Reads which tensors a checkpoint holds, with their types and shapes. It never reads a weight."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rope_shim.checking.read import files, hub
from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import BadInput
from rope_shim.core.errors import describe

INDEX, SINGLE = "model.safetensors.index.json", "model.safetensors"
_INDEX_LIMIT = 100 * files.MEGABYTE  # safetensors' own limit for a header
_TYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "int64": "I64", "bool": "BOOL"}

Stored = tuple[str, tuple[int, ...]]  # a type as safetensors spells it, and a shape
Header = dict[str, Stored | None]  # None where only the name is known
Choice = Callable[[Iterable[str]], set[str]]


@dataclass(frozen=True)
class Weights:
    headers: dict[str, Header]  # by file
    index: dict[str, str]  # empty if there is none

    @property
    def has_shapes(self) -> bool:
        return all(all(header.values()) for header in self.headers.values())


def read(source: Source, folder: Path, choose: Choice) -> Weights:
    """`folder` holds the config. Only the files that hold a chosen name are opened."""
    index = _index(source, folder)
    listed: dict[str, Header] = {}
    for name in sorted(choose(index)):
        listed.setdefault(index[name], {})[name] = None
    here, unwanted = _files_in(folder), set(index.values()) - set(listed)
    headers = {file.name: _header(file) for file in here if file.name not in unwanted}
    # The hub's cache may lack a file. One that a folder lacks is the loader's to find.
    if source.is_remote or not here:
        for file in listed if index else [SINGLE] * (not here):
            headers[file] = (
                headers.get(file) or _remote_header(source, file) or listed.get(file, {})
            )
    if not (index or any(headers.values())):
        raise BadInput(f"there is no {INDEX} or file of weights beside the config of {source.name}")
    chosen = choose([*index, *(name for header in headers.values() for name in header)])
    return Weights(
        {file: {k: v for k, v in each.items() if k in chosen} for file, each in headers.items()},
        {name: file for name, file in index.items() if name in chosen},
    )


def _index(source: Source, folder: Path) -> dict[str, str]:
    if source.is_remote:
        with suppress(BadInput):
            source.fetch(INDEX)  # into the same folder
    if not (path := folder / INDEX).exists():
        return {}
    index = files.read_json(path, _INDEX_LIMIT).get("weight_map")
    if not isinstance(index, dict):
        raise BadInput(f"{path} has no weight_map")
    if any(Path(file).name != file for file in set(map(str, index.values()))):
        raise BadInput(f"{path} names a file that is not beside it")
    return {name: str(file) for name, file in index.items()}


def _files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def _header(path: Path) -> Header:
    import safetensors
    import torch

    try:
        if path.suffix == ".bin":
            state = torch.load(path, map_location="meta", weights_only=True, mmap=True)
            return {name: _stored(each) for name, each in state.items()}
        with safetensors.safe_open(path, "numpy") as file:
            parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            return {
                name: (each.get_dtype(), tuple(each.get_shape())) for name, each in parts.items()
            }
    except Exception as error:
        raise BadInput(f"cannot read {path}: {describe(error)}") from None


def _stored(tensor: Any) -> Stored:
    return _TYPES[str(tensor.dtype).removeprefix("torch.")], tuple(tensor.shape)


def _remote_header(source: Source, file: str) -> Header:
    """Empty if the hub does not give it."""
    import huggingface_hub

    if not source.is_remote or hub.uses_modelscope():
        return {}
    try:
        tensors = huggingface_hub.parse_safetensors_file_metadata(
            source.name, file, revision=source.revision, token=source.token
        ).tensors
    except Exception:
        return {}
    return {name: (each.dtype, tuple(each.shape)) for name, each in tensors.items()}
