"""Multi-token prediction: the draft layers that a checkpoint brings with it."""
