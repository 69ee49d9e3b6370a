"""Names a set of patches, and the code behind them, for caches and for other processes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rope_shim.core.shipped import PACKAGE

if TYPE_CHECKING:
    from rope_shim.core.patch import Patch


def labels(patches: Sequence[Patch]) -> list[str]:
    return [f"{patch.id} v{patch.version}" for patch in patches]


def fingerprint(patches: Sequence[Patch]) -> str:
    """Empty for no patches. It holds no path, so equal installs on two nodes agree."""
    from rope_shim.core.packages import locate

    if not patches:
        return ""
    digest = hashlib.sha256(repr(labels(patches)).encode())
    sources = sorted(PACKAGE.rglob("*.py"))
    for patch in (each for each in patches if not each.module.startswith("rope_shim.")):
        source = Path(patch.module) if patch.module.endswith(".py") else locate(patch.module)
        if source is not None:
            sources += sorted(source.rglob("*.py")) if source.is_dir() else [source]
    for source in sources:
        if source.is_file():
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
