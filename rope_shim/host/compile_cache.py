"""Keys vLLM's compile cache on the patches.

vLLM does not see a patch that acts in a constructor, nor, on its ahead-of-time path, one that
was off when the graph was cached. Without this, switching a patch could replay the old graph.
"""

from __future__ import annotations

import hashlib
import sys
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.fingerprint import fingerprint
from rope_shim.core.swaps import Function, Target


def connect(engine: Engine) -> None:
    def salted_factors(original: Function) -> dict[str, object]:
        salt = fingerprint(engine.effective())
        return {**original(), "rope_shim": salt} if salt else dict(original())

    def salted_hash(original: Function, *args: Any, **kwargs: Any) -> str:
        key: str = original(*args, **kwargs)
        salt = fingerprint(engine.effective())
        return hashlib.sha256((key + salt).encode()).hexdigest()[: len(key)] if salt else key

    def salt_environment(target: Target) -> None:
        if "compile_factors" in vars(target.module):  # from 0.12
            target.wrap("compile_factors")(salted_factors)
        elif "compute_hash" in vars(target.module):  # from 0.8.2
            target.wrap("compute_hash")(salted_hash)

    def salt_config(target: Target) -> None:
        environment = vars(sys.modules.get("vllm.envs", sys))
        salted = "compile_factors" in environment or "compute_hash" in environment
        # A build from before 0.6.6 has no cache to key.
        if not salted and hasattr(getattr(target.module, "VllmConfig", None), "compute_hash"):
            target.wrap("VllmConfig.compute_hash")(salted_hash)

    purpose = "key vLLM's compile cache on the patches (set VLLM_DISABLE_COMPILE_CACHE=1)"
    engine.serve(purpose, "vllm.envs", salt_environment, early=True)
    engine.serve(purpose, "vllm.config", salt_config)
