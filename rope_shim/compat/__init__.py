"""Every difference between releases, of vLLM and of the vendors' packages."""
