"""Makes YaRN read `truncate`."""

from __future__ import annotations

from rope_shim.compat import features
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.patches.rope._ramp import honour_truncate


def apply(target: Target) -> None:
    if features.yarn_takes_truncate(target.module):
        raise StandDown("this build's YaRN already takes `truncate`")
    honour_truncate(target, "yarn")
