"""Stands in for Intel's PyTorch bridge: the rotary kernel, and the names needed to import."""
