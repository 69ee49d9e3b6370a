"""The released path of `rope_shim.probing.reference`, kept for private patches."""

from rope_shim.probing.reference import *  # noqa: F403
