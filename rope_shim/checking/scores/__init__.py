"""A miniature's attention scores in vLLM and in transformers, and why they differ."""
