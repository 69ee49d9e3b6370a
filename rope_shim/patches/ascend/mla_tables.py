"""Gives a plain rope the cos and sin that vllm-ascend's latent attention reads from it."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.ascend import has_shared_buffer, plain_class_names
from rope_shim.compat.serving import current_config
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable, defect_if_raises


def apply(target: Target) -> None:
    @target.wrap(f"{plain_class_names(target.module)[0]}.__init__")
    def with_both_tables(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        is_latent = getattr(getattr(current_config(), "model_config", None), "use_mla", False)
        if is_latent and not hasattr(rope, "scaling_factor"):  # DeepSeek's YaRN makes its own
            for name, half in zip(("cos_cached", "sin_cached"), rope.cos_sin_cache.chunk(2, -1)):
                rope.register_buffer(name, half.repeat(1, 2), persistent=False)
            target.acted(changes_keys=False, rope=rope)


def probe() -> Finding:
    from types import SimpleNamespace

    import torch

    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import ascend, testbed

    with ascend.fresh_worker() as ops:
        if has_shared_buffer(ops):
            raise NotApplicable("this vllm-ascend records those tables as the rope is built")
        with testbed.replaced(current_config(), "model_config", SimpleNamespace(use_mla=True)):
            rope = ascend.plain_class()(64, 64, 32, 10000, False, torch.float32)
    with defect_if_raises(AttributeError):
        got = torch.stack((rope.cos_cached[31], rope.sin_cached[31]))
    angles = (31 * reference.frequencies(64, 10000)).repeat(2)
    return Finding.measured(
        reference.relative_error(got, torch.stack((angles.cos(), angles.sin())))
    )
