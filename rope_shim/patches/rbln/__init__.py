"""Patches for optimum-rbln, which exports models for Rebellions NPUs."""
