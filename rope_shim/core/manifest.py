"""Loads `patches.toml`, and lays a site's config over it."""

from __future__ import annotations

import dataclasses
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from rope_shim.core import schema
from rope_shim.core.errors import did_you_mean
from rope_shim.core.patch import SHIPPED, Hook, Patch
from rope_shim.core.shipped import manifest_path
from rope_shim.core.tomlfile import TomlFile

FORMAT = 1
MAX_SITE_PATCHES = 200
NEWEST: dict[str, str] = {}  # the newest tested releases, once `builtin` has run
_TOP_KEYS = ("format", "lock", "patches")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The shipped patches, under a site's config."""

    patches: dict[str, Patch]
    lock: dict[str, int] | None = None  # the pinned version of each patch that may apply
    site_entries: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def code_version(self, patch_id: str) -> int:
        """A site's `version` on a shipped patch is a label, and must not satisfy a pin."""
        shipped, patch = builtin().get(patch_id), self.patches[patch_id]
        return shipped.version if shipped and shipped.module == patch.module else patch.version

    def relabelled(self) -> list[str]:
        return [
            patch_id
            for patch_id, entry in self.site_entries.items()
            if patch_id in builtin() and "version" in entry and "module" not in entry
        ]


@lru_cache(maxsize=1)
def builtin() -> dict[str, Patch]:
    """The shipped patches by id, in the order in which they compose."""
    file = TomlFile.read(manifest_path())
    NEWEST.update(file.data.pop("newest"))
    for patch_id, entry in file.data["patches"].items():
        entry["module"] = SHIPPED + patch_id.replace("-", "_")
        _fill_in_newest(entry, NEWEST)
    return _overlay({}, file)


def load(site_config: str) -> Manifest:
    if not site_config:
        return Manifest(builtin())
    file = TomlFile.read(Path(os.path.abspath(os.path.expanduser(site_config))))
    entries = _entries(file)
    if len(entries.keys() - builtin().keys()) > MAX_SITE_PATCHES:
        raise file.error(f"more than the limit of {MAX_SITE_PATCHES} patches of the site's own")
    return Manifest(_overlay(builtin(), file), _lock(file), entries)


def _lock(file: TomlFile) -> dict[str, int] | None:
    pins = file.data.get("lock")
    if pins is None:
        return None
    form = 'write each pin under [lock] as a quoted id and its version: "mrope.yarn-ramp" = 1'
    if not isinstance(pins, dict):
        raise file.error(form, "lock")
    for patch_id, version in pins.items():
        if type(version) is not int or version < 1:
            raise file.error(form, "lock", patch_id)
    if len(pins.keys() - builtin().keys()) > MAX_SITE_PATCHES:
        raise file.error(f"more than the limit of {MAX_SITE_PATCHES} unknown pins", "lock")
    return pins


def _fill_in_newest(entry: dict[str, Any], newest: dict[str, str]) -> None:
    """A range with no upper bound ends with the newest minor release that has been tested."""
    for name, releases in entry["requires"].items():
        if "<" not in releases:
            major, minor, _ = newest[name].split(".", 2)
            entry["requires"][name] = f"{releases},<{major}.{int(minor) + 1}"
            entry["upstream"] = entry["upstream"].replace(f"{{{name}}}", newest[name])


def _overlay(base: dict[str, Patch], file: TomlFile) -> dict[str, Patch]:
    patches = dict(base)
    for patch_id, entry in _entries(file).items():
        fields = _convert(file, patch_id, entry)
        if fields.get("module", "").endswith(".py"):
            fields["module"] = str(file.path.parent / fields["module"])
        if patch_id in patches:
            patches[patch_id] = _changed(patches[patch_id], fields)
        else:
            _check_new(file, patch_id, fields, known=patches)
            patches[patch_id] = Patch(id=patch_id, **fields)
    return _ordered(file, patches)


def _changed(patch: Patch, fields: dict[str, Any]) -> Patch:
    # Narrowing one package's range must not drop the others.
    fields["requires"] = {**patch.requires, **fields.get("requires", {})}
    hooks = fields.get("hooks", patch.hooks)
    if fields.get("module", patch.module) == patch.module:
        fields["hooks"] = tuple(_served_as_shipped(hook, patch) for hook in hooks)
    else:  # the site's own code, which has none of our functions and has promised nothing
        fields.setdefault("hooks", tuple(Hook(hook.module, hook.releases) for hook in hooks))
        fields.setdefault("acts", "")
    return dataclasses.replace(patch, **fields)


def _served_as_shipped(hook: Hook, patch: Patch) -> Hook:
    """A site that restates a hook, or follows its module to another package, names no function."""
    leaf = "." + hook.module.rpartition(".")[2]
    alike = [each for each in patch.hooks if each.module == hook.module]
    alike += [each for each in patch.hooks if each.module.endswith(leaf)]
    if hook.function or not alike:
        return hook
    return dataclasses.replace(hook, function=alike[0].function)


def _entries(file: TomlFile) -> dict[str, Any]:
    for key in file.data:
        if key not in _TOP_KEYS:
            raise file.error(f"unknown key {key!r}{did_you_mean(key, _TOP_KEYS)}", key)
    if file.data.get("format", FORMAT) != FORMAT:
        raise file.error(f"this release of rope-shim reads only format = {FORMAT}", "format")
    entries = file.data.get("patches", {})
    if not isinstance(entries, dict):
        raise file.error('patches must be tables such as [patches."mrope.yarn-ramp"]', "patches")
    return entries


def _convert(file: TomlFile, patch_id: str, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict) or "." not in patch_id:
        raise file.error('write each patch as a table with a quoted id: [patches."a.b"]', patch_id)
    fields = {}
    for key, value in entry.items():
        if key not in schema.CONVERTERS:
            cause = f"unknown key {key!r}{did_you_mean(key, schema.CONVERTERS)}"
            raise file.error(cause, patch_id, key)
        try:
            fields[key] = schema.CONVERTERS[key](value)
        except ValueError as error:
            raise file.error(f"{key} {error}", patch_id, key) from None
    return fields


def _check_new(
    file: TomlFile, patch_id: str, fields: dict[str, Any], known: dict[str, Patch]
) -> None:
    if "module" not in fields and "hooks" not in fields:
        raise file.error(
            f"no patch is called {patch_id!r}{did_you_mean(patch_id, known)}", patch_id
        )
    if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)+", patch_id):
        raise file.error(f"{patch_id!r} must be a lower-case id such as 'site.my-fix'", patch_id)
    missing = [key for key in schema.REQUIRED if key not in fields]
    if missing:
        raise file.error(f"the new patch {patch_id} lacks {', '.join(missing)}", patch_id)


def _ordered(file: TomlFile, patches: dict[str, Patch]) -> dict[str, Patch]:
    """As written, but that what a patch needs, or wraps, comes before it."""
    placed: dict[str, Patch] = {}

    def place(patch: Patch, *waiting: str) -> None:
        for key in ("needs", "after"):
            for other in (each for each in getattr(patch, key) if each not in placed):
                if other not in patches:
                    cause = f"{key} names {other!r}, which is no patch"
                    raise file.error(cause + did_you_mean(other, patches), patch.id, key)
                if other in (patch.id, *waiting):
                    raise file.error(f"{patch.id} and {other} wait for each other", other)
                place(patches[other], patch.id, *waiting)
        placed[patch.id] = patch

    for patch in patches.values():
        place(patch)
    return placed
