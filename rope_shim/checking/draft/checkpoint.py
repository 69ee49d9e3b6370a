"""A copy of a checkpoint that has no code, and whose weights are holes in sparse files."""

from __future__ import annotations

import json
import math
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rope_shim.checking.read import files, limits, weights
from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.read.weights import Header, Stored, Weights
from rope_shim.harness import configs

_COPY = "copy-"
_PACKED = re.compile(r"\.(qweight|qzeros|weight_packed)$")
_OF_ALL_EXPERTS = re.compile(r"\.experts\.[a-z_]+$")


@dataclass(frozen=True)
class Checkpoint:
    source: Source
    config: Path
    document: Json

    @classmethod
    def read(cls, source: Source) -> Checkpoint:
        source = source.redirected()
        path = files.find_config(source)
        limits.check_document(document := files.read_json(path), "the draft's config")
        return cls(source, path, document)

    def copy_into(self, parent: Path, tensors: Weights | None = None) -> Path:
        """In a new folder, since vLLM remembers what a path held."""
        folder = Path(tempfile.mkdtemp(prefix=_COPY, dir=parent), self._name())
        folder.mkdir()
        name = files.PARAMS if self.config.name == files.PARAMS else files.CONFIG
        configs.write(folder, self.document, name)
        if self.source.is_remote and tensors:
            with suppress(BadInput):
                self.source.fetch("hf_quant_config.json")
        for file in self.config.parent.glob("*quant*.json"):
            shutil.copy(file, folder)
        if tensors:
            _write_weights(folder, tensors)
        return folder

    def named_in(self, text: str) -> str:
        copy = rf"[^\s'\"`]*/{_COPY}\w+/{re.escape(self._name())}"
        return re.sub(copy, lambda _: self.source.name, text)

    def _name(self) -> str:
        """vLLM tells some kinds of draft by the words in their path."""
        return self.source.name.replace("/", "-")[-200:].strip(".") or "model"


def _write_weights(folder: Path, tensors: Weights) -> None:
    if tensors.index:
        index = {name: _as_safetensors(file) for name, file in tensors.index.items()}
        (folder / weights.INDEX).write_text(json.dumps({"weight_map": index}))
    for file, header in tensors.headers.items():
        _write_hollow(folder / _as_safetensors(file), header)


def _as_safetensors(file: str) -> str:
    return file.replace("pytorch_model", "model").replace(".bin", ".safetensors")


def _write_hollow(path: Path, header: Header) -> None:
    """Safetensors' own writer would need every weight in memory, and would write them all."""
    entries, end = {}, 0
    for name, stored in header.items():
        dtype, shape = stored or _guessed(name)
        bits = re.search(r"\d+", dtype)
        start, end = end, end + math.prod(shape) * (int(bits[0]) if bits else 8) // 8
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def _guessed(name: str) -> Stored:
    return "I32" if _PACKED.search(name) else "BF16", (2,) * (
        2 + bool(_OF_ALL_EXPERTS.search(name))
    )
