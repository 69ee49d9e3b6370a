"""Manifest, decision, hook, swap, record. Nothing here imports torch or vLLM."""
