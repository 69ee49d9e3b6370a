"""Reads a TOML file defensively, and points at lines in it."""

from __future__ import annotations

import codecs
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
MAX_DEPTH = 16
# Each alternative also matches an unclosed string, which keeps the scan linear.
_STRING_OR_COMMENT = re.compile(
    r'"{3}(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|"(?:\\.|[^"\\\n])*"?'
    r"|'{3}.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*",
    re.S,
)


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> TomlFile:
        text = _decode(path, _read_bytes(path))
        _check_depth(path, text)
        try:
            return cls(path, text, tomllib.loads(text))
        except (ValueError, RecursionError) as error:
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


def _check_depth(path: Path, text: str) -> None:
    """Before parsing, which takes time in the square of a dotted key's length."""
    bare = _STRING_OR_COMMENT.sub(lambda match: "\n" * match[0].count("\n"), text)
    depth = 0
    for match in re.finditer(rf"[][{{}}]|(?:\.[\w \t-]*){{{MAX_DEPTH}}}", bare):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(match[0], MAX_DEPTH + 1)
        if depth > MAX_DEPTH:
            line = bare.count("\n", 0, match.start()) + 1
            raise ConfigError(f"{path}, line {line}: nested beyond the limit of {MAX_DEPTH} levels")


def _read_bytes(path: Path) -> bytes:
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
    return content


def _decode(path: Path, content: bytes) -> str:
    # Windows PowerShell's `>` writes UTF-16.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
