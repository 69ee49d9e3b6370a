"""The vision or audio tower of a miniature, in vLLM and in transformers."""
