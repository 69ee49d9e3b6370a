"""Names a set of patches, and the code behind them, for caches and for other processes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rope_shim.core.shipped import PACKAGE

if TYPE_CHECKING:
    from rope_shim.core.patch import Patch


# What a server runs besides the patches' own modules. Commands and probes have no part in it.
_SERVED = ("core", "host", "compat", "rotary", "devices")


def labels(patches: Sequence[Patch]) -> list[str]:
    return [f"{patch.id} v{patch.version}" for patch in patches]


def fingerprint(patches: Sequence[Patch]) -> str:
    """Empty for no patches. It holds no path, so equal installs on two nodes agree."""
    if not patches:
        return ""
    digest = hashlib.sha256(repr(labels(patches)).encode())
    shared = [file for folder in _SERVED for file in (PACKAGE / folder).glob("*.py")]
    shared += (PACKAGE / "patches").rglob("_*.py")
    for source in (*sorted(shared), *(file for patch in patches for file in _sources(patch))):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def salted(digest: str, salt: str) -> str:
    """One of vLLM's hex digests, as long as it was, and unchanged if there is no salt."""
    return (
        hashlib.sha256(f"{digest} {salt}".encode()).hexdigest()[: len(digest)] if salt else digest
    )


def _sources(patch: Patch) -> list[Path]:
    if patch.is_shipped:
        files = [PACKAGE.parent / f"{patch.module.replace('.', '/')}.py"]
    else:
        from rope_shim.core import private_code

        files = private_code.files_of(patch.module)
    return [file for file in files if file.is_file()]
