"""Patches for Intel Gaudi: vLLM on HPU, and optimum-habana."""
