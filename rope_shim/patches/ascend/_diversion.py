"""Diverts calls from vllm-ascend's ropes to our back end."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.ascend import is_310p
from rope_shim.compat.serving import is_speculating
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.devices.ascend import AscendKernel
from rope_shim.patches import _fused

BACKEND = AscendKernel()
# These only choose a kernel. Any other subclass may have maths of its own.
_MROPE_CLASSES = ("MRotaryEmbedding", "AscendMRotaryEmbedding", "AscendMRotaryEmbedding310")


def require_chip(*, on_310p: bool) -> None:
    if is_310p() != on_310p:
        raise StandDown(f"this vllm-ascend is {'not ' if on_310p else ''}built for the 310P")


class Prepared:
    """Which positions the vendor last filled its shared cos and sin for."""

    def __init__(self) -> None:
        self.positions: torch.Tensor | None = None

    def matches(self, positions: torch.Tensor) -> bool:
        ours = self.positions
        # A trace has no addresses, and comparing shapes there would pin the number of tokens.
        if ours is None or ours is positions or torch.compiler.is_compiling():
            return ours is positions
        return bool(ours.shape == positions.shape and ours.data_ptr() == positions.data_ptr())


def divert_plain(target: Target, class_name: str, is_faulty: Function) -> None:
    """Sends a plain rope's call to our back end when `is_faulty(rope, positions, q, k, neox)`."""

    @target.wrap(f"{class_name}.forward_oot")
    def forward_oot(
        original: Function,
        rope: Any,
        positions: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
        is_neox_style_override: bool | None = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        call = (rope, positions, query, key, offsets, is_neox_style_override)
        # The vendor also converts to fp8, and gathers a sequence-parallel draft's positions.
        converts = any(each is not None for each in (*more, *options.values()))
        if converts or positions.shape[0] != query.shape[0] or "cos_sin_cache" not in rope._buffers:
            return original(*call, *more, **options)
        neox = rope.is_neox_style if is_neox_style_override is None else is_neox_style_override
        if offsets is not None or is_faulty(rope, positions, query, key, neox):
            turned = _fused.forward(BACKEND, *call)
            return tuple(map(_in_place, (query, key), turned))
        return original(*call)


def _in_place(given: Any, turned: Any) -> Any:
    """The vendor's op overwrites a contiguous input, and its DFlash reads only that."""
    may_overwrite = given is not None and given.is_contiguous() and not given.requires_grad
    return given.copy_(turned) if may_overwrite else turned


def prepare_plain(target: Target, note: Function) -> None:
    """Checks the kernel as each plain rope is built, and lets `note` see that rope."""

    def built(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        if "cos_sin_cache" in rope._buffers:
            _fused.prepare(BACKEND, rope)
            note(rope)

    for name in ("AscendRotaryEmbedding", "AscendYaRNRotaryEmbedding"):
        target.wrap(f"{name}.__init__")(built)


def divert_mrope(target: Target, may_divert: Function, is_faulty: Function, note: Function) -> None:
    """The same for MRoPE, in vLLM's own class: some releases have no subclass for the 310P.

    `may_divert(rope)` is asked as a rope is built, so the kernel is checked only if it may be used.
    `note` is then shown that rope.
    """

    def is_plain_mrope(rope: Any) -> bool:
        return type(rope).__name__ in _MROPE_CLASSES and _fused.wants_kernel(rope)

    @target.wrap("MRotaryEmbedding.__init__")
    def built(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        rope._divertible = is_plain_mrope(rope)
        rope._speculating = is_speculating()
        if rope._divertible and may_divert(rope):
            _fused.prepare(BACKEND, rope)
            note(rope)

    @target.wrap("MRotaryEmbedding.forward")
    def forward(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(rope, "_divertible", False) and is_faulty(rope, *args, **kwargs):
            return _fused.forward(BACKEND, rope, *args, **kwargs)
        return original(rope, *args, **kwargs)
