"""What probes, the sweep and `check` compare with. It shares no code with any fix."""

from rope_shim.probing.reference.rotation import (
    frequencies,
    frequency_axes,
    relative_error,
    rotate,
    yarn_frequencies,
    yarn_gain,
)

__all__ = [
    "frequencies",
    "frequency_axes",
    "relative_error",
    "rotate",
    "yarn_frequencies",
    "yarn_gain",
]
