"""One manifest entry, and the module that it names."""

from __future__ import annotations

import importlib
import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType

from packaging.specifiers import SpecifierSet

EVIDENCE = {
    "engine": "real engine on CPU",
    "library": "real library on CPU",
    "stand-in": "CPU stand-in for the vendor's op",
    "none": "not stated",
}
FIX, SPEED_UP, WARNING = KINDS = ("fix", "speed-up", "warning")
SHIPPED = "rope_shim.patches."


@dataclass(frozen=True)
class Hook:
    """A module to patch, in these releases of the package that it belongs to."""

    module: str
    releases: SpecifierSet
    function: str = ""  # the patch's function for it, if that is not `apply`

    def __str__(self) -> str:
        return f"{self.module} {format_range(self.releases)}".strip()


@dataclass(frozen=True)
class Patch:
    """See docs/configuration.md for the meaning of each field."""

    id: str
    version: int
    summary: str
    module: str
    requires: Mapping[str, SpecifierSet]
    hooks: tuple[Hook, ...]
    kind: str = FIX
    unless: Mapping[str, SpecifierSet] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    condition: str = ""
    acts: str = ""
    default: bool = True
    enabled: bool | None = None
    proved: str = ""
    details: str = ""
    models: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    evidence: str = "none"
    test: str = ""
    upstream: str = ""
    links: tuple[str, ...] = ()

    @property
    def is_shipped(self) -> bool:
        return self.module.startswith(SHIPPED)

    def function_for(self, module: str) -> str:
        """The name of the function that patches this module."""
        return next(hook.function for hook in self.hooks if hook.module == module) or "apply"

    def load(self) -> ModuleType:
        """Imports the module that holds `apply`."""
        if not self.module.endswith(".py"):
            return importlib.import_module(self.module)
        from rope_shim.core import private_code  # most servers have none

        # torch.compile and pickle look a function's module up by name, so it must have one.
        return private_code.load_file("rope_shim_site_" + re.sub(r"\W", "_", self.id), self.module)


def format_range(releases: SpecifierSet) -> str:
    """Lower bound first, which `str` does not promise."""
    parts = sorted(map(str, releases))
    return ",".join(sorted(parts, key=lambda part: (part[0] != ">", part[0] != "<")))


def format_ranges(ranges: Mapping[str, SpecifierSet]) -> str:
    return ", ".join(f"{name} {format_range(each)}".strip() for name, each in ranges.items())
