"""Probes: small checks that fail on an affected install and pass once it is patched.

A private patch imports these names at its top, so this file and `finding.py` import nothing heavy.
"""

from rope_shim.core.errors import NotApplicable
from rope_shim.probing.finding import Finding, defect_if_raises, in_vllm

__all__ = ["Finding", "NotApplicable", "defect_if_raises", "in_vllm"]
