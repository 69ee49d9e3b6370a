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
from rope_shim.core.patch import Patch
from rope_shim.core.shipped import manifest_path
from rope_shim.core.tomlfile import TomlFile

FORMAT = 1


@lru_cache(maxsize=1)
def builtin() -> dict[str, Patch]:
    """The shipped patches by id, in the order in which they compose."""
    return _overlay({}, TomlFile.read(manifest_path()), shipped=True)


def load(site_config: str) -> dict[str, Patch]:
    if not site_config:
        return builtin()
    path = Path(os.path.abspath(os.path.expanduser(site_config)))
    return _overlay(builtin(), TomlFile.read(path), shipped=False)


def _overlay(base: dict[str, Patch], file: TomlFile, *, shipped: bool) -> dict[str, Patch]:
    patches = dict(base)
    for patch_id, entry in _entries(file).items():
        fields = _convert(file, patch_id, entry)
        if shipped:
            fields["module"] = "rope_shim.patches." + patch_id.replace("-", "_")
        elif fields.get("module", "").endswith(".py"):
            fields["module"] = str(file.path.parent / fields["module"])

        if patch_id in patches:
            # Narrowing one package's range must not drop the others.
            fields["requires"] = {**patches[patch_id].requires, **fields.get("requires", {})}
            patches[patch_id] = dataclasses.replace(patches[patch_id], **fields)
        else:
            _check_new(file, patch_id, fields, known=patches)
            patches[patch_id] = Patch(id=patch_id, **fields)
        _check_needs(file, patch_id, patches)
    return patches


def _entries(file: TomlFile) -> dict[str, Any]:
    for key in file.data:
        if key not in ("format", "patches"):
            raise file.error(f"unknown key {key!r}{did_you_mean(key, ['format', 'patches'])}", key)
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


def _check_needs(file: TomlFile, patch_id: str, patches: dict[str, Patch]) -> None:
    """A needed patch comes first, which fixes the order of applying and rules out cycles."""
    earlier = list(patches)[: list(patches).index(patch_id)]
    for needed in patches[patch_id].needs:
        if needed not in earlier:
            cause = f"needs {needed!r}, which is not defined above{did_you_mean(needed, earlier)}"
            raise file.error(cause, patch_id, "needs")
