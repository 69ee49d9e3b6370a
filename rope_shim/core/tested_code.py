"""Says whether the code that a patch wraps here is code that it was tested on."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from rope_shim.core import definitions
from rope_shim.core.packages import locate
from rope_shim.core.shipped import TESTED

# A patch only runs before or after these, and judges by the values that go in and come out. It
# needs the first kind to be there, and the second to keep its parameters too.
_PASSED_THROUGH = re.compile(
    r"get_config|(Model|Speculative)Config\.\w+|EngineArgs\.\w+|EngineCore\.__init__"
)
_CALLED_BY_NAME = re.compile(r"get_rope|\w+(Loader|Proposer)\.load_\w+|load_eagle_model")

Variant = Mapping[str, Any]  # the matrix's `rows`, and the digests of the `code` that they share


def digest_of(source: str, name: str) -> str:
    if _PASSED_THROUGH.fullmatch(name):
        is_absent = definitions.digest(source, name, with_body=False) == definitions.ABSENT
        return definitions.ABSENT if is_absent else "present"
    return definitions.digest(source, name, with_body=not _CALLED_BY_NAME.fullmatch(name))


class Build:
    """The source files of the packages whose version says nothing."""

    def __init__(
        self,
        untested: Collection[str],
        release: Version,
        find: Callable[[str], Path | None] = locate,
    ) -> None:
        self._untested, self._minor, self._find = untested, release.release[:2], find
        self._source = cache(self._read)
        self._digest = cache(lambda module, name: digest_of(self._source(module), name))

    def why_unlike(self, variants: Iterable[Variant]) -> str:
        """Empty if it has the code of one of these, of those from the nearest earlier release."""
        changes = [self._changed(each["code"]) for each in self._nearest(variants)]
        if not changes:
            return "the code that it wraps has not been recorded"
        changed = min(changes, key=len)
        return f"{changed[0]} is not the code that it was tested on" if changed else ""

    def proof(self, modules: Iterable[str], variants: Iterable[Variant]) -> str:
        """Names every byte of the modules that a patch hooks, or whose functions it wraps."""
        wrapped = (name for each in self._nearest(variants) for name in each["code"])
        homes = {*modules, *(name.partition(":")[0] for name in wrapped)}
        return hashlib.sha256("".join(map(self._source, sorted(homes))).encode()).hexdigest()[:16]

    def _nearest(self, variants: Iterable[Variant]) -> list[Variant]:
        dated = [(minor_of(row), each) for each in variants for row in each["rows"].split()]
        nearest = max((minor for minor, _ in dated if minor <= self._minor), default=None)
        return [each for minor, each in dated if minor == nearest]

    def _changed(self, code: Mapping[str, str]) -> list[str]:
        places = ((*name.split(":"), digest) for name, digest in code.items())
        return [
            name
            for module, name, digest in places
            if module.partition(".")[0] in self._untested and self._digest(module, name) != digest
        ]

    def _read(self, module: str) -> str:
        path = self._find(module)
        if path and path.is_dir():
            path /= "__init__.py"
        is_source = path and path.suffix == ".py" and path.is_file()
        return path.read_text("utf-8", "replace") if path and is_source else ""


def minor_of(row: str) -> tuple[int, ...]:
    """A vendor's row is numbered after its vLLM."""
    return tuple(map(int, re.findall(r"\d+", row)[:2]))


@cache
def shipped() -> dict[str, list[Variant]]:
    variants: dict[str, list[Variant]] = json.loads(TESTED.read_bytes())
    return variants
