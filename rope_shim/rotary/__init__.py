"""The maths of rotary embedding. It needs torch and nothing else."""
