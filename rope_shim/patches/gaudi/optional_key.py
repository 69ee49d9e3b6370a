"""Lets a layer that shares another's KV cache rotate its query alone."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from rope_shim.compat.gaudi import kernel_callers
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.compat.serving import speculative_config
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    apply_to_classes(target)
    on_get_rope(target, _note, Phase.DEVICE)


def _note(call: Call) -> None:
    """Which layers pass no key shows only on the hot path. Gemma 4's draft is known to."""
    draft = getattr(getattr(speculative_config(), "draft_model_config", None), "hf_config", None)
    if str(getattr(draft, "model_type", "")).startswith("gemma4"):
        call.acted(changes_keys=False)


def apply_to_classes(target: Target) -> None:
    callers = kernel_callers(target.module)
    insisting = [
        path
        for path, forward in callers.items()
        if inspect.signature(forward).parameters["key"].default is not None
    ]
    if callers and not insisting:
        raise StandDown("this HPU path already takes a missing key")
    for path in insisting:
        target.wrap(path)(_with_spare_key)


def _with_spare_key(
    original: Function,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> Any:
    if key is not None:
        return original(rope, positions, query, key, offsets)
    spare = torch.zeros_like(query[..., : rope.head_size])
    return original(rope, positions, query, spare, offsets)[0], None
