"""Finds the data files that came with the package."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

# Resolved, because a strict editable install is a tree of links into the checkout.
PACKAGE = Path(__file__).resolve().parent.parent
REPLACES = PACKAGE / "patches" / "replaces.json"


def manifest_path() -> Path:
    installed = PACKAGE / "patches.toml"
    return installed if installed.exists() else PACKAGE.parent / "patches.toml"


@lru_cache(maxsize=1)
def hooked_modules() -> frozenset[str]:
    """Their names, skimmed: parsing the whole file would add 1% to `import vllm`.

    A test holds this to what the parser finds.
    """
    lists = re.findall(r"\nhooks = \[([^\]]*)", manifest_path().read_text(encoding="utf-8"))
    return frozenset(re.findall(r'"([\w.]+)', "".join(lists)))


def replaced_by(patch_id: str) -> list[str]:
    """The functions that the matrix saw this patch replace. `make docs` writes the file."""
    import json

    names: list[str] = json.loads(REPLACES.read_bytes()).get(patch_id, [])
    return names
