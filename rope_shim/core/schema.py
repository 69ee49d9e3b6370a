"""Turns the values of a manifest entry into the fields of a `Patch`.

Each converter raises ValueError with words that complete the sentence "KEY ...".
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rope_shim.core.errors import did_you_mean
from rope_shim.core.patch import EVIDENCE, KINDS, Hook

DEVICES = ("cpu", "cuda", "maca", "rocm", "xpu", "npu", "hpu", "rbln", "tpu")
REQUIRED = ("version", "summary", "module", "requires", "hooks")
MAX_ITEMS = 50  # in one patch's hooks, or its packages: each is looked for on disk
_IMPORT_NAME = r"[A-Za-z_]\w*(?:\.\w+)*"


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes")
    return value


def _version(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("must be a whole number from 1")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string")
    return value.strip()


def _texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("must be a list of strings")
    return tuple(value)


def _one_of(value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"has the unknown value {value!r}{did_you_mean(value, choices)}")
    return value


def _check_count(items: Collection[str]) -> None:
    if len(items) > MAX_ITEMS:
        raise ValueError(f"has more than the limit of {MAX_ITEMS} entries")


def _range(value: str) -> SpecifierSet:
    try:
        return SpecifierSet(value)
    except InvalidSpecifier:
        raise ValueError(f"holds {value!r}, not a range such as '>=0.11,<0.13'") from None


def _ranges(value: Any) -> dict[str, SpecifierSet]:
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        raise ValueError('must be a table such as { vllm = ">=0.11,<0.13" }')
    _check_count(value)
    for name in value:
        if not re.fullmatch(_IMPORT_NAME, name):
            raise ValueError(f"takes import names, such as vllm_ascend, and not {name!r}")
    return {name: _range(text) for name, text in value.items()}


def _bounded_ranges(value: Any) -> dict[str, SpecifierSet]:
    ranges = _ranges(value)
    if not ranges:
        raise ValueError("must name at least one package")
    for name, releases in ranges.items():
        operators = {specifier.operator[0] for specifier in releases}
        if not (operators & {"=", "~"} or operators >= {">", "<"}):
            raise ValueError(f"must give {name} both a lower and an upper bound")
    return ranges


def _hooks(value: Any) -> tuple[Hook, ...]:
    hooks = []
    _check_count(_texts(value))
    for text in value:
        parts = re.fullmatch(rf"({_IMPORT_NAME})\s*(.*?)(?:->\s*(\w+))?", text.strip())
        if not parts or "." not in parts[1]:
            raise ValueError(f"holds {text!r}, not the dotted name of a module in a package")
        hooks.append(Hook(parts[1], _range(parts[2]), parts[3] or ""))
    if not hooks:
        raise ValueError("must name at least one module")
    return tuple(hooks)


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "version": _version,
    "summary": _text,
    "kind": lambda value: _one_of(_text(value), KINDS),
    "details": _text,
    "models": _texts,
    "module": _text,
    "requires": _bounded_ranges,
    "unless": _ranges,
    "hooks": _hooks,
    "replaces": _texts,
    "needs": _texts,
    "after": _texts,
    "devices": lambda value: tuple(_one_of(device, DEVICES) for device in _texts(value)),
    "condition": _text,
    "acts": _text,
    "default": _boolean,
    "enabled": _boolean,
    "proved": _text,
    "evidence": lambda value: _one_of(_text(value), EVIDENCE),
    "test": _text,
    "upstream": _text,
    "links": _texts,
}
