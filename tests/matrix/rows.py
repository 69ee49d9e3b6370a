"""The matrix's rows: which packages are installed together, and what the manifest says of them."""

from dataclasses import dataclass

from packaging.version import Version

from rope_shim.core import manifest
from tests import environments

# Every vLLM release from the one before the oldest supported.
VLLM_RELEASES = """
    0.6.5 0.6.6 0.6.6.post1 0.7.0 0.7.1 0.7.2 0.7.3 0.8.0 0.8.1 0.8.2 0.8.3 0.8.4 0.8.5 0.8.5.post1
    0.9.0 0.9.0.1 0.9.1 0.9.2 0.10.0 0.10.1 0.10.1.1 0.10.2 0.11.0 0.11.1 0.11.2 0.12.0 0.13.0
    0.14.0 0.14.1 0.15.0 0.15.1 0.16.0 0.17.0 0.17.1 0.18.0 0.18.1 0.19.0 0.19.1 0.20.0 0.20.1
    0.20.2 0.21.0 0.22.0 0.22.1 0.23.0 0.24.0 0.25.0 0.25.1 0.26.0 0.27.0 0.27.1 0.28.0 0.29.0
    0.30.0 0.31.0 0.32.0 0.33.0 0.34.0 0.35.0
""".split()
OLDEST_SUPPORTED = Version("0.6.6")
# What `make test` runs: one release for each shape of vLLM's rotary code.
SLICE = ["0.9.2", "0.13.0", "0.35.0"]


@dataclass(frozen=True)
class Row:
    """A vendor's row subclasses this, to add its packages to `versions` and to `build`."""

    vllm: str
    kind = "vllm"  # the compatibility table spans only rows of one kind
    device = "cpu"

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
    def supported(self):
        """Below the oldest supported release a defect may be present, and nothing is patched."""
        return Version(self.vllm) >= OLDEST_SUPPORTED

    def build(self):
        return environments.official(self.vllm)

    def has_packages(self, patch):
        return set(patch.requires) <= set(self.versions)

    def leaves_to_vendor(self, patch):
        return any(self._within(name, releases) for name, releases in patch.unless.items())

    def expects(self, patch):
        """Whether the patch should apply, worked out apart from the shim's own planner."""
        return (
            all(self._within(name, releases) for name, releases in patch.requires.items())
            and not self.leaves_to_vendor(patch)
            and (not patch.devices or self.device in patch.devices)
        )

    def _within(self, name, releases):
        if name not in self.versions:
            return False
        return releases.contains(self.versions[name].partition("rc")[0], prereleases=True)


def vllm_releases(patches):
    """The last release of each minor, and those on both sides of each edge of a range."""
    chosen = set({Version(release).release[:2]: release for release in VLLM_RELEASES}.values())
    for patch in patches:
        if set(patch.requires) != {"vllm"}:
            continue  # a vendor's patch is bounded by the vendor's rows
        for releases in (patch.requires["vllm"], *(hook.releases for hook in patch.hooks)):
            for older, newer in zip(VLLM_RELEASES, VLLM_RELEASES[1:]):
                if releases.contains(older) != releases.contains(newer):
                    chosen |= {older, newer}
    return sorted(chosen, key=Version)


def all_rows():
    return [Row(release) for release in vllm_releases(manifest.builtin().values())]


def find_row(name):
    """A row of the matrix, or else any vLLM release by its version."""
    return next((row for row in all_rows() if row.name == name), None) or Row(name)
