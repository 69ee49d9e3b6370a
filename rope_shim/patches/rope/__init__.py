"""Rotary embedding for text, and the models that build it."""
