"""One row of the matrix: packages installed together, and what the manifest says of them."""

import os
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from tests import environments

OLDEST_SUPPORTED = Version("0.6.6")


@dataclass(frozen=True)
class Row:
    """A vendor's row subclasses this, to add its packages to `versions` and to `build`."""

    vllm: str
    kind = "vllm"  # the compatibility table spans only rows of one kind
    device = "cpu"
    tests = ("rotary", "patches")  # what `make test` runs in this row, if it is in the slice

    @property
    def name(self):
        return self.vllm

    @property
    def versions(self):
        """By import name."""
        return {"vllm": self.vllm}

    @property
    def variables(self):
        return {}

    @property
    def standins(self):
        """The files that stand in for this row's hardware."""
        folders = map(Path, self.variables.get("PYTHONPATH", "").split(os.pathsep))
        ours = [each for each in folders if each.is_relative_to(environments.ROOT / "tests")]
        return [file for folder in ours for file in folder.rglob("*.py")]

    @property
    def supported(self):
        """Below the oldest supported release a defect may be present, and nothing is patched."""
        return Version(self.vllm) >= OLDEST_SUPPORTED

    def build(self):
        return environments.official(self.vllm)

    def has_packages(self, patch):
        return set(patch.requires) <= set(self.versions)

    def leaves_to_vendor(self, patch):
        return any(self._within(name, releases) for name, releases in patch.unless.items())

    def has_device(self, patch):
        return not patch.devices or self.device in patch.devices

    def is_in_range(self, patch):
        return all(self._within(name, releases) for name, releases in patch.requires.items())

    def uses(self, hook):
        """Only a hook into vLLM is told apart by release here."""
        return not hook.module.startswith("vllm.") or self._within("vllm", hook.releases)

    def expects(self, patch):
        """Whether the patch should apply, worked out apart from the shim's own planner."""
        return (
            self.is_in_range(patch) and self.has_device(patch) and not self.leaves_to_vendor(patch)
        )

    def _within(self, name, releases):
        if name not in self.versions:
            return False
        return releases.contains(self.versions[name].partition("rc")[0], prereleases=True)
