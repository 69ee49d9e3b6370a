"""Gives a rope of their own to the models that change theirs after building it.

`get_rope` hands one instance to every caller with the same arguments, so the change would reach
any other such model in the process, a draft model for one.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from rope_shim.compat.get_rope import cached_ropes, get_rope, private_cache
from rope_shim.compat.serving import is_speculating
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable

CLASSES = ("GlmForCausalLM", "Ernie4_5ForCausalLM", "Ernie4_5_ForCausalLM")


def apply(target: Target) -> None:
    @target.wrap(f"{_class_in(target.module)}.__init__")
    def with_own_rope(original: Function, *args: Any, **kwargs: Any) -> None:
        if cached_ropes() or is_speculating():  # another model has been built, or will be
            target.acted(changes_keys=False)
        with private_cache():
            original(*args, **kwargs)


def _class_in(module: ModuleType) -> str:
    return next((name for name in CLASSES if hasattr(module, name)), CLASSES[0])


def probe() -> Finding:
    from rope_shim.probing.fixtures import constructors, testbed

    present = [testbed.model_module(name) for name in ("glm", "ernie45") if testbed.has_model(name)]
    modules = [module for module in present if hasattr(module, _class_in(module))]
    if not modules:
        raise NotApplicable("this release has neither GLM's nor ERNIE's own class")
    with testbed.vllm_context() as vllm_config, private_cache():
        others = [
            get_rope(32, 256, {"partial_rotary_factor": share}, neox=True, dtype=torch.float32)
            for share in (1, 0.5)
        ]
        for module in modules:
            constructors.llama_variant(module, getattr(module, _class_in(module)), vllm_config, 32)
    if others[0].rotary_dim != others[0].head_size:
        raise NotApplicable("this release changes the width too; see rope.glm-width")
    if all(rope.is_neox_style for rope in others):
        return Finding.check(True, "another model's rope is left alone")
    return Finding.check(False, "another model's rope has been switched to interleaved pairs")
