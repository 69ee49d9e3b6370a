"""Stands vLLM up with no engine, for the probes, `check` and the census. No server loads it."""
