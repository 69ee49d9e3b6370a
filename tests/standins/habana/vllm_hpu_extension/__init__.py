"""The names that vLLM's HPU worker and runner import from Intel's helper package."""
