"""Probes: small checks that fail on an affected install and pass once it is patched.

A patch's `probe()` returns a `Finding`, or raises `NotApplicable`.
"""

from rope_shim.probing.finding import Finding, NotApplicable, defect_if_raises

__all__ = ["Finding", "NotApplicable", "defect_if_raises"]
