"""Keys vLLM's compile cache on the patches.

vLLM does not see a patch that acts in a constructor, nor, on its ahead-of-time path, one that
was off when the graph was cached. Without this, switching a patch could replay the old graph, and
so could any flag that changes what a patch does. The key also holds every rope that has been
built: vLLM's own leaves out an MTP draft's config, and in early releases the model's.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rope_shim.core.engine import Engine
from rope_shim.core.fingerprint import fingerprint, salted
from rope_shim.core.swaps import Function, Target


def connect(engine: Engine) -> None:
    def salt() -> str:
        values = [*engine.acts.values(), *_ropes_built()]
        return salted(fingerprint(engine.effective()), repr(values) if values else "")

    def salted_factors(original: Function) -> dict[str, object]:
        return {**original(), "rope_shim": salt()} if salt() else dict(original())

    def salted_hash(original: Function, *args: Any, **kwargs: Any) -> str:
        return salted(original(*args, **kwargs), salt())

    def in_own_folder(original: Function, owner: Any, *args: Any, **kwargs: Any) -> Any:
        with _below(getattr(owner, "compilation_config", owner), salt()):
            return original(owner, *args, **kwargs)

    def salt_folder(target: Target) -> None:
        target.wrap("VllmBackend.__call__")(in_own_folder)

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
            target.wrap("CompilationConfig.init_backend")(in_own_folder)  # where 0.6.6 opens it

    purpose = "key vLLM's compile cache on the patches (set VLLM_DISABLE_COMPILE_CACHE=1)"
    engine.serve(purpose, "vllm.envs", salt_environment, early=True)
    engine.serve(purpose, "vllm.config", salt_config)
    engine.serve(purpose, "vllm.compilation.backends", salt_folder)


def _ropes_built() -> list[str]:
    """What each was asked for, and the shape of its table, which a graph takes for fixed."""
    home = sys.modules.get("vllm.model_executor.layers.rotary_embedding")
    ropes = getattr(home, "_ROPE_DICT", {})
    return sorted(
        repr((key, getattr(getattr(rope, "cos_sin_cache", None), "shape", None)))
        for key, rope in list(ropes.items())
    )


@contextmanager
def _below(compilation_config: Any, salt: str) -> Iterator[None]:
    """vLLM uses a `cache_dir` that it is given with no key at all, so each salt gets a folder."""
    given = getattr(compilation_config, "cache_dir", "")
    if not (given and salt):
        yield
        return
    compilation_config.cache_dir = os.path.join(given, f"rope-shim-{salt}")
    try:
        os.makedirs(compilation_config.cache_dir, exist_ok=True)
        yield
    finally:
        compilation_config.cache_dir = given
