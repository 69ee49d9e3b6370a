"""What the shim needs from vLLM whichever patches are on. It imports nothing of vLLM."""
