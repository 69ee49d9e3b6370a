"""Finds an installed package and its version from its import name, without importing it."""

from __future__ import annotations

import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.machinery import all_suffixes
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

if sys.version_info >= (3, 10):
    # Importing the backport would take over the host's metadata look-ups.
    from importlib import metadata
else:
    import importlib_metadata as metadata

from rope_shim.core import landmarks

# setuptools-scm counts commits since the last tag. Beyond this many, the branch has missed tags.
_COMMITS_IN_A_RELEASE = 1500
# The Gaudi patches were written for that fork, which has ended and so cannot move under them.
_ONLY_IN_HABANAS = "worker/hpu_pooling_model_runner.py"


@dataclass(frozen=True)
class Package:
    name: str
    version: str  # as the install spells it; empty if it does not say
    dated: str = ""  # the release that its code belongs to, where the version is out of date
    taken_for: str = ""  # only a guess at it, so that each patch must look at the code

    @property
    def untested(self) -> bool:
        return bool(self.taken_for)

    @property
    def release(self) -> Version | None:
        """The release this build is judged as: `0.18.0rc1.dev3+empty` counts as 0.18.0."""
        try:
            version = Version(self.taken_for or self.dated or self.version)
        except InvalidVersion:
            return None
        # What setuptools-scm and its fallbacks call a checkout that has no tags.
        if not any(version.release) or (version.release == (0, 1) and version.is_devrelease):
            return None
        post = "" if version.post is None else f".post{version.post}"
        return Version(version.base_version + post)

    def within(self, releases: SpecifierSet) -> bool:
        return self.release is not None and releases.contains(self.release, prereleases=True)

    def may_be_within(self, releases: SpecifierSet) -> bool:
        """A build of unknown version counts, for when it is safer to assume so."""
        return self.as_numbered.release is None or self.within(releases)

    @property
    def as_numbered(self) -> Package:
        return replace(self, taken_for="")

    def __str__(self) -> str:
        dated = f" (with the code of {self.dated})" if self.dated else ""
        return f"{self.name} {self.version or '(no version)'}{dated}"


def find_package(name: str) -> Package | None:
    folder = locate(name)
    if folder is None:
        return None
    version = _from_metadata(name, folder) or _from_source(folder) or _from_editable(name, folder)
    package = Package(name, version)
    if package.release is None:
        is_habanas = name == "vllm" and (folder / _ONLY_IN_HABANAS).is_file()
        return Package(name, version, _dated(name, folder)) if is_habanas else package
    if not _may_be_newer(Version(version)):
        return package
    dated = Package(name, version, _dated(name, folder))
    return dated if dated.release and dated.release > package.release else package


def with_dates(packages: Mapping[str, Package], newest: Mapping[str, str]) -> dict[str, Package]:
    """Dates vLLM and its Ascend plugin by vLLM's files, where their versions cannot be trusted."""
    found, folder = dict(packages), locate("vllm")
    date = landmarks.release_of(folder) if folder else ""
    for name in (each for each in sorted(newest) if each in found and date):
        package, last = found[name], Version(Version(newest[name]).base_version)
        if (release := package.release) is None or release.release[:2] > last.release[:2]:
            is_in_doubt = True
        elif name == "vllm":
            is_in_doubt = _is_far_from(release, date)
        else:  # its main branch has no date but that of the vLLM beside it
            is_in_doubt = found["vllm"].untested and _may_be_newer(Version(package.version))
        if is_in_doubt:
            found[name] = replace(package, taken_for=str(min(Version(date), last)))
    return found


def _is_far_from(release: Version, date: str) -> bool:
    """A build from between two releases may have the number of one and the files of the other."""
    return abs(release.minor - Version(date).minor) > 1


def _may_be_newer(version: Version) -> bool:
    """Habana's fork merges from vLLM's main branch, and keeps the number of the last release."""
    return (version.dev or 0) > _COMMITS_IN_A_RELEASE or "gaudi" in (version.local or "")


def _dated(name: str, folder: Path) -> str:
    if name == "vllm_ascend":  # it is numbered after the vLLM that it runs on
        vllm = find_package("vllm")
        return str(vllm.release or "") if vllm else ""
    return landmarks.release_of(folder) if name == "vllm" else ""


def locate(name: str) -> Path | None:
    """The folder or file that importing this dotted name would load."""
    top, *inner = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        return Path(spec.origin) if spec.origin and not inner else None
    for root in spec.submodule_search_locations:
        path = Path(root, *inner)
        if path.is_dir() and (inner or spec.origin):  # a bare folder is not an installed package
            return path
        for suffix in all_suffixes() if inner else ():
            if path.with_name(path.name + suffix).is_file():
                return path.with_name(path.name + suffix)
    return None


def _from_metadata(name: str, folder: Path) -> str:
    """The version of the distribution, whatever it is called, that installed this folder."""
    site = folder.parents[name.count(".")]
    stem = name.replace(".", "_")
    infos = [*site.glob("*.dist-info"), *site.glob("*.egg-info")]
    likely = [info for info in infos if info.name.lower().startswith(stem)]
    for candidates in (likely, infos):  # reading every RECORD in a venv is slow
        owners = [info for info in candidates if _installs(info, name)]
        versions = {_version_of(metadata.PathDistribution(info)) for info in owners}
        if versions:
            # Two builds installed over each other: only the files can say which one won.
            return versions.pop() if len(versions) == 1 else ""
    return ""


def _installs(info: Path, name: str) -> bool:
    if info.stem.partition("-")[0].lower() == name.replace(".", "_"):
        return True
    entry = "\n" + name.replace(".", "/") + "/__init__.py"
    return any(entry in "\n" + _read(info / listing) for listing in ("RECORD", "SOURCES.txt"))


def _from_source(folder: Path) -> str:
    """The version that setuptools-scm wrote into a built checkout."""
    match = re.search(r"""^__version__ = .*?['"](.+)['"]""", _read(folder / "_version.py"), re.M)
    return match[1] if match else ""


def _from_editable(name: str, folder: Path) -> str:
    distributions: Iterable[metadata.Distribution] = metadata.distributions()
    for distribution in distributions:
        try:
            link = json.loads(distribution.read_text("direct_url.json") or "")
            checkout = Path(unquote(urlparse(link["url"]).path)).resolve()
            editable = link["dir_info"]["editable"]
        except (ValueError, KeyError, TypeError):
            continue
        site = folder.resolve().parents[name.count(".")]
        if editable and site in (checkout, checkout / "src"):
            return _version_of(distribution)
    return ""


def _version_of(distribution: metadata.Distribution) -> str:
    # Not `.version`, which parses the whole long description and raises on a damaged install.
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    match = re.search(r"^Version:[ \t]*(\S+)", text, re.M)
    return match[1] if match else ""


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
