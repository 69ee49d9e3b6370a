"""Chooses the matrix's rows."""

import itertools
from functools import cache

from packaging.version import Version

from rope_shim.core import manifest
from tests.matrix.ascend_rows import ASCEND_ROWS
from tests.matrix.gaudi_rows import GAUDI_ROWS
from tests.matrix.mixed_rows import MIXED_ROWS
from tests.matrix.optimum_rows import OPTIMUM_ROWS
from tests.matrix.row import Row

# Every vLLM release from the one before the oldest supported.
VLLM_RELEASES = """
    0.6.5 0.6.6 0.6.6.post1 0.7.0 0.7.1 0.7.2 0.7.3 0.8.0 0.8.1 0.8.2 0.8.3 0.8.4 0.8.5 0.8.5.post1
    0.9.0 0.9.0.1 0.9.1 0.9.2 0.10.0 0.10.1 0.10.1.1 0.10.2 0.11.0 0.11.1 0.11.2 0.12.0 0.13.0
    0.14.0 0.14.1 0.15.0 0.15.1 0.16.0 0.17.0 0.17.1 0.18.0 0.18.1 0.19.0 0.19.1 0.20.0 0.20.1
    0.20.2 0.21.0 0.22.0 0.22.1 0.23.0 0.24.0 0.25.0 0.25.1 0.26.0 0.27.0 0.27.1 0.28.0 0.29.0
    0.30.0 0.31.0 0.32.0 0.33.0 0.34.0 0.35.0 0.36.0
""".split()
# What `make test` runs. Between them they have every patch that a CPU can show a fault for.
SLICE = """
    0.35.0 0.13.0 0.11.0 ascend-0.23.0-A2-standin ascend-0.11.0-310P-standin
    ascend-0.18.0-310P-standin ascend-0.26.0rc1-310P-standin gaudi-fork-0.7.3-standin
    gaudi-plugin-0.16.0-standin 0.10.0 0.20.0 0.30.0 optimum-habana-1.21.2-standin
    optimum-rbln-0.7.3.post2-standin optimum-rbln-0.12.0-standin 0.8.5.post1 0.10.1.1 0.12.0 0.14.1
    0.28.0 ascend-0.23.0-A2-triton-standin vllm-rbln-0.12.0-standin
""".split()
# The rows on which `make test` runs the patches' own tests, and those that `make matrix` adds.
SUITES = """
    0.35.0 0.11.0 ascend-0.23.0-A2-standin ascend-0.26.0rc1-310P-standin gaudi-plugin-0.16.0-standin
    optimum-rbln-0.7.3.post2-standin optimum-rbln-0.12.0-standin
""".split()
FURTHER_SUITES = """
    0.9.2 0.13.0 ascend-0.18.0-310P-standin gaudi-fork-0.7.3-standin optimum-habana-1.21.2-standin
    optimum-rbln-0.7.4-standin ascend-0.18.0-A2-triton-standin ascend-0.23.0-A2-triton-standin
    vllm-rbln-0.10.3-standin vllm-rbln-0.12.0-standin
""".split()
# No probe in the slice misses these patches' `apply`, and this test does.
BY_TEST = {
    "mrope.fused-gpu": "tests/patches/test_gpu_patches.py",
    "mrope.interleaved-compile": "tests/patches/test_gpu_patches.py",
}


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


@cache
def all_rows():
    plain = [Row(release) for release in vllm_releases(manifest.builtin().values())]
    return [*plain, *ASCEND_ROWS, *GAUDI_ROWS, *OPTIMUM_ROWS]


def find_row(name):
    """A row of the matrix or a mixed one, or else any vLLM release by its version."""
    return next((row for row in (*all_rows(), *MIXED_ROWS) if row.name == name), None) or Row(name)


def share_of(name):
    """The patches that `make test` proves on this row: those that no earlier one of its has."""
    *earlier, row = map(find_row, SLICE[: SLICE.index(name) + 1])
    return [
        patch.id
        for patch in manifest.builtin().values()
        if row.expects(patch) and not any(each.expects(patch) for each in earlier)
    ]


def edge_rows(patch):
    """The rows on both sides of each edge of a patch's range, and of its hooks' ranges."""
    candidates = [row for row in all_rows() if row.supported and row.has_packages(patch)]
    if set(patch.requires) == {"vllm"}:
        candidates = [row for row in candidates if row.kind == "vllm"]

    def situation(row):
        release = row.versions.get("vllm") if row.kind == "vllm" else None
        hooks = [hook.releases.contains(release) for hook in patch.hooks if release]
        return row.expects(patch) and (True, hooks)

    chosen = {}
    for _, group in itertools.groupby(candidates, lambda row: row.kind):
        alike = list(group)
        chosen.update(dict.fromkeys(row for row in (alike[0], alike[-1]) if row.expects(patch)))
        for pair in itertools.pairwise(alike):
            if situation(pair[0]) != situation(pair[1]):
                chosen.update(dict.fromkeys(pair))
    return [row for row in candidates if row in chosen]
