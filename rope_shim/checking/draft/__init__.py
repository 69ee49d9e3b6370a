"""A draft's rope, and where its weights go."""
