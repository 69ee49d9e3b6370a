"""The vendors' plugins that bring MTP code of their own."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet

from rope_shim.core.packages import find_package
from rope_shim.probing import NotApplicable

ASCEND_WITH_ROT = ("vllm_ascend", ">=0.17")
ASCEND_WITH_COPIED_LAYER = ("vllm_ascend", "<0.35")
RBLN = ("vllm_rbln", "")


def installed(name: str, releases: str) -> bool:
    package = find_package(name)
    return package is not None and package.may_be_within(SpecifierSet(releases))


def leave_to(*plugins: tuple[str, str]) -> None:
    """Ends a probe beside these plugins, whose code replaces vLLM's only inside a worker."""
    for name, releases in plugins:
        if installed(name, releases):
            raise NotApplicable(f"{name} brings its own code for this")
