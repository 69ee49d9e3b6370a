"""The lesser comparison: a rope by itself, against the float64 reference."""
