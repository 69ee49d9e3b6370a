"""Diverts calls from vllm-ascend's ropes to our back end."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.ascend import OPS_310P, is_310p, overwrites_mrope, plain_class_names
from rope_shim.compat.serving import is_speculating
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.devices.ascend import AscendCopyingKernel, AscendKernel
from rope_shim.patches import _fused, _shared_rows

IN_PLACE, COPYING = AscendKernel(), AscendCopyingKernel()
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


def on_backend(
    rope: Any,
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    *,
    neox: bool,
    overwrite: bool,
) -> Any:
    rows = positions if offsets is None else positions + offsets
    layout = query.dtype, rope.head_size, rope.cos_sin_cache.shape[1], neox
    if _prefers_copying(neox, overwrite) and COPYING.check(query.device, layout):
        turned = _shared_rows.forward(COPYING, rope, rows, query, key, neox)
        overwrite = overwrite and rope._speculating  # only a draft reads its inputs back
    else:
        turned = _shared_rows.forward(IN_PLACE, rope, rows, query, key, neox, overwrite=overwrite)
    return tuple(map(in_place, (query, key), turned)) if overwrite else turned


def _prefers_copying(neox: bool, overwrite: bool) -> bool:
    """The other op is a single launch only for NeoX pairs that are turned in place."""
    return not (neox and overwrite)


def _check_kernels(rope: Any, overwrite: bool) -> None:
    _fused.prepare(IN_PLACE, rope)
    if _prefers_copying(rope.is_neox_style, overwrite):
        _fused.prepare(COPYING, rope)


def in_place(given: Any, turned: Any) -> Any:
    """The vendor's op overwrites a contiguous input, and its DFlash reads only that."""
    if given is None or not given.is_contiguous() or given.requires_grad:
        return turned
    is_there = not torch.compiler.is_compiling() and given.data_ptr() == turned.data_ptr()
    return turned if is_there else given.copy_(turned)


def _read(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    is_neox_style_override: bool | None = None,
    *more: Any,
    **options: Any,
) -> tuple[Any, ...]:
    # The vendor also converts to fp8, or is handed its cos and sin, and gathers a
    # sequence-parallel draft's positions.
    extras = [each for each in (*more, *options.values()) if each is not None and each is not False]
    is_usual = not extras and positions.shape[0] == query.shape[0]
    return is_usual, is_neox_style_override, (positions, query, key, offsets)


def divert_plain(target: Target, is_faulty: Function, class_name: str = "") -> None:
    """Sends a plain rope's call to our back end when `is_faulty(rope, positions, q, k, neox)`."""

    @target.wrap(f"{class_name or plain_class_names(target.module)[0]}.forward_oot")
    def forward_oot(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        is_usual, override, call = _read(*args, **kwargs)
        if is_usual and hasattr(rope, "_shares_rows"):
            neox = rope.is_neox_style if override is None else override
            if call[3] is not None or is_faulty(rope, *call[:3], neox):
                return on_backend(rope, *call, neox=neox, overwrite=True)
        return original(rope, *args, **kwargs)


def prepare_plain(target: Target, note: Function, may_divert: Function = lambda rope: True) -> None:
    """Lets `note` see each plain rope as it is built, and checks the kernel if it may be used."""

    def built(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        has_table = "cos_sin_cache" in rope._buffers and rope.cos_sin_cache.ndim == 2
        if has_table and _fused.wants_kernel(rope):
            rope._speculating = is_speculating()
            _shared_rows.allow(rope)
            note(rope)
            if may_divert(rope):
                _check_kernels(rope, overwrite=True)

    for name in plain_class_names(target.module):
        target.wrap(f"{name}.__init__")(built)


def divert_mrope(target: Target, may_divert: Function, is_faulty: Function, note: Function) -> None:
    """The same for MRoPE, in vLLM's own class: some releases have no subclass for the 310P.

    `may_divert(rope)` is asked as a rope is built, so the kernel is checked only if it may be used.
    `note` is then shown that rope.
    """

    def is_plain_mrope(rope: Any) -> bool:
        on_kernel = _fused.wants_kernel(rope) or overwrites_mrope(target.module)
        return type(rope).__name__ in _MROPE_CLASSES and on_kernel

    @target.wrap("MRotaryEmbedding.__init__")
    def built(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        rope._divertible = is_plain_mrope(rope)
        rope._speculating = is_speculating()
        _shared_rows.allow(rope)
        if rope._divertible and may_divert(rope):
            _check_kernels(rope, _is_turned_in_place(rope))
            note(rope)

    @target.wrap("MRotaryEmbedding.forward")
    def forward(original: Function, rope: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(rope, "_divertible", False) and is_faulty(rope, *args, **kwargs):
            overwrite = _is_turned_in_place(rope)
            return on_backend(rope, *args, **kwargs, neox=rope.is_neox_style, overwrite=overwrite)
        return original(rope, *args, **kwargs)


def _is_turned_in_place(mrope: Any) -> bool:
    """The 310P's op and the Triton kernel work in place, and a draft may rely on that."""
    is_310s = type(mrope).__module__ == OPS_310P
    return bool(is_310s or mrope._speculating or getattr(mrope, "mrope_interleaved", False))
