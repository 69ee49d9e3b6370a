"""The released path of `rope_shim.probing.fixtures.testbed`, kept for private patches."""

from rope_shim.probing.fixtures.testbed import *  # noqa: F403
