"""The logic of `rope-shim check`. Only the modules that its child process loads import torch."""
