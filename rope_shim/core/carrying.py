"""Decides by the code which patches an untested build gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.version import Version

from rope_shim.core import tested_code
from rope_shim.core.packages import Package
from rope_shim.core.patch import Patch


class Carrier:
    def __init__(self, packages: Mapping[str, Package]) -> None:
        untested = [name for name, package in packages.items() if package.untested]
        self._build = tested_code.Build(untested, packages["vllm"].release or Version("0"))

    def why_not(self, patch: Patch, modules: Sequence[str]) -> str:
        """Empty if the patch is to be carried. The build's date is within its range."""
        if patch.proved and patch.proved == self.proof(patch, modules):
            return ""
        return self._build.why_unlike(tested_code.shipped().get(patch.id, ()))

    def proof(self, patch: Patch, modules: Sequence[str]) -> str:
        """It lapses when the patch changes, or the code that it was proved on."""
        variants = tested_code.shipped().get(patch.id, ())
        return f"v{patch.version}-{self._build.proof(modules, variants)}"
