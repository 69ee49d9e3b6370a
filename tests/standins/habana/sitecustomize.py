"""Keeps the tensors of vLLM's own HPU platform on the CPU, and loads the fork's stand-in."""

import contextlib

import wrapt


@wrapt.when_imported("vllm.platforms.hpu")
def _with_cpu_tensors(module):
    module.HpuPlatform.device_type = "cpu"


# Its hooks are registered before the shim's, so the shim finds vLLM already changed.
with contextlib.suppress(ModuleNotFoundError):
    import habana_fork_standin  # noqa: F401
