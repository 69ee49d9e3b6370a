"""Mends a model's config once, as vLLM reads it."""
