"""One back end per file: each turns q and k by a per-token table, on its device's fused kernel."""
