"""Probes: small checks that fail on an affected install and pass once it is patched.

A patch's `probe()` returns a `Finding`, or raises `NotApplicable`. A server loads this file and
`finding.py`, for the annotations. A probe imports `fixtures` and `reference` only when it runs.
"""

from rope_shim.probing.finding import Finding, NotApplicable, defect_if_raises, in_vllm

__all__ = ["Finding", "NotApplicable", "defect_if_raises", "in_vllm"]
