"""Finds and reads the `patches.toml` that came with the package."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

from rope_shim.core.tomlfile import TomlFile

# Resolved, because a strict editable install is a tree of links into the checkout.
PACKAGE = Path(__file__).resolve().parent.parent


@lru_cache(maxsize=1)
def manifest_file() -> TomlFile:
    installed = PACKAGE / "patches.toml"
    return TomlFile.read(installed if installed.exists() else PACKAGE.parent / "patches.toml")


def hooked_modules() -> set[str]:
    """Their names alone, which costs far less than judging the patches."""
    entries = manifest_file().data["patches"].values()
    return {re.split(r"[^\w.]", hook)[0] for entry in entries for hook in entry["hooks"]}
