"""Hands the HPU path the one form that every line takes: 2-D positions and flat offsets."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.gaudi import kernel_callers
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.compat.serving import current_config
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.gaudi import _backend


def apply(target: Target) -> None:
    apply_to_classes(target)
    on_get_rope(target, _note, Phase.DEVICE)


def _note(call: Call) -> None:
    """The positions' shape shows only on the hot path. A pooling runner's are known to be flat."""
    if getattr(getattr(current_config(), "model_config", None), "runner_type", "") == "pooling":
        call.acted(changes_keys=False)


def apply_to_classes(target: Target) -> None:
    for path in kernel_callers(target.module, without=("MRotary",)):
        target.wrap(path)(_as_batch)


def _as_batch(
    original: Function,
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
) -> Any:
    if offsets is not None:
        offsets = _backend.offsets_like(positions, offsets).flatten()
    batch = positions.unsqueeze(0) if positions.ndim == 1 else positions
    return original(rope, batch, query, key, offsets)
