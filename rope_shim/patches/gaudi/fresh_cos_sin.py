"""Gathers cos and sin on every call, where those prepared for the pass may not be this call's.

The fork and the plugin prepare them once a pass, on the model's first rope. That misses a draft
model's steps, a call with offsets, and on some lines every other rope.
"""

from __future__ import annotations

import os
from typing import Any

import torch

from rope_shim.compat.gaudi import kernel_callers
from rope_shim.compat.get_rope import Phase, on_get_rope
from rope_shim.compat.serving import is_speculating
from rope_shim.compat.signatures import mentions
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    def note_settings(rope: Any) -> None:
        asked = os.environ.get("VLLM_COS_SIN_RECOMPUTE", "").lower() in ("1", "true")
        if asked or is_speculating():
            rope._always_prepare = True
            target.acted(changes_keys=False, rope=rope)

    apply_to_classes(target)
    on_get_rope(target, lambda call: call.then(note_settings), Phase.DEVICE)


def apply_to_classes(target: Target) -> None:
    for path, forward in kernel_callers(target.module, without=("MRotary",)).items():
        if not mentions(forward, "prepare_cos_sin"):
            raise StandDown("this vLLM gathers cos and sin on every call")
        # Later lines notice that nobody prepared a rope, and from then on gather for themselves.
        notices = "sin" in forward.__code__.co_consts
        target.wrap(path)(_refreshing(notices and mentions(forward, "recompute_cos_sin")))


def _refreshing(looks_after_itself: bool) -> Function:
    def forward(
        original: Function,
        rope: Any,
        positions: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
    ) -> Any:
        # Once we have prepared a rope it holds our rows, which its next call must not reuse.
        if offsets is not None or not (looks_after_itself or hasattr(rope, "sin")):
            rope._always_prepare = True
        if getattr(rope, "_always_prepare", False):
            rope.prepare_cos_sin(positions, offsets)
        return original(rope, positions, query, key, offsets)

    return forward
