"""The released path of these parts of `rope_shim.compat`, kept for private patches."""

from rope_shim.compat.features import rotary_module
from rope_shim.compat.get_rope import get_rope, private_cache
from rope_shim.compat.signatures import accepts, arguments

__all__ = ["accepts", "arguments", "get_rope", "private_cache", "rotary_module"]
