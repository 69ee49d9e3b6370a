"""Turns patches on and off inside one process. Both raise once a worker has started in it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager

from rope_shim.bootstrap import ENGINE, activate
from rope_shim.core.settings import DISABLE


def switched(**variables: str) -> AbstractContextManager[None]:
    activate()
    return ENGINE.switched(**variables)


def switched_off(patch_ids: str) -> AbstractContextManager[None]:
    """On top of those that are off already."""
    return switched(**{DISABLE: f"{os.environ.get(DISABLE, '')},{patch_ids}"})
