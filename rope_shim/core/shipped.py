"""Finds the data files that came with the package."""

from __future__ import annotations

from pathlib import Path

# Resolved, because a strict editable install is a tree of links into the checkout.
PACKAGE = Path(__file__).resolve().parent.parent
# `make docs` writes these two.
REPLACES, HOOKED = PACKAGE / "patches" / "replaces.json", PACKAGE / "patches" / "hooked.txt"
TESTED = PACKAGE / "patches" / "tested.json"  # and `make matrix` this


def manifest_path() -> Path:
    installed = PACKAGE / "patches.toml"
    return installed if installed.exists() else PACKAGE.parent / "patches.toml"


def hooked_modules() -> list[str]:
    """Parsing the manifest for them would add 1% to `import vllm`."""
    return HOOKED.read_text(encoding="utf-8").split()


def replaced_by(patch_id: str) -> list[str]:
    """The functions that the matrix saw this patch replace."""
    import json

    names: list[str] = json.loads(REPLACES.read_bytes()).get(patch_id, [])
    return names
