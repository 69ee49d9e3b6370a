"""Reads a TOML file defensively, and points at lines in it."""

from __future__ import annotations

import io
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rope_shim.core.errors import ConfigError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1_000_000
MAX_DOTS = 1000  # on one line: parsing a dotted key takes time in the square of its length


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> TomlFile:
        text = _read_text(path)
        for number, each in enumerate(text.split("\n"), 1):
            if each.count(".") > MAX_DOTS:
                raise ConfigError(f"{path}, line {number}: over the limit of {MAX_DOTS:,} dots")
        try:
            return cls(path, text, tomllib.loads(text))
        except RecursionError:
            raise ConfigError(f"{path}: nested beyond the limit of the parser") from None
        except ValueError as error:
            position = re.search(r" \(at line (\d+), column \d+\)", str(error))
            line = int(position[1]) if position else len(text.rstrip().split("\n"))
            cause = str(error).replace(position[0], "") if position else str(error)
            raise ConfigError(f"{path}, line {line}: not valid TOML: {cause}") from None

    def error(self, cause: str, *keys: str) -> ConfigError:
        """An error at the place where these keys appear, one after the other."""
        lines = self.text.split("\n")
        number = 0
        for key in keys:
            word = re.compile(rf"[^#]*?(?<![\w-]){re.escape(key)}(?![\w-])")
            number = next((n for n in range(number, len(lines)) if word.match(lines[n])), number)
        return ConfigError(f"{self.path}, line {number + 1}: {cause}")


def _read_text(path: Path) -> str:
    try:
        # Opening a named pipe would hang the host's import.
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path}: not a regular file")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: larger than the limit of 1 MB")
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text") from None
