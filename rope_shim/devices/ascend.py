"""The two rotary ops of torch_npu that are given their table in each call.

`_npu_rotary_embedding` is never used, not even to check it: it keeps the first table it sees.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

import torch

from rope_shim.devices.backend import Layout, Pair, WideningBackend

_CHIPS = {
    range(200, 206): "310P",
    range(220, 226): "A2",
    range(250, 256): "A3",
    range(260, 261): "950",
}
# The op holds a token's heads in on-chip memory. Its capacity is not documented; this is a guess
# on the small side, and a model with more heads takes the torch path.
_ON_CHIP_BYTES = 192 * 1024


def _chip() -> str | None:
    soc = importlib.import_module("torch_npu").npu.get_soc_version()
    return next((name for socs, name in _CHIPS.items() if soc in socs), None)


class AscendCopyingKernel(WideningBackend):
    """`npu_mrope`, on A2 and A3. It knows both pairings, and leaves its inputs alone."""

    def covers(self, device: torch.device, layout: Layout) -> bool:
        dtype, head_size, width, _ = layout
        has_op = _chip() in ("A2", "A3") and hasattr(sys.modules["torch_npu"], "npu_mrope")
        is_aligned = not any(each * dtype.itemsize % 64 for each in (head_size, width))
        return has_op and is_aligned and dtype in (torch.float16, torch.bfloat16, torch.float32)

    def fits(self, query: torch.Tensor, key: torch.Tensor, layout: Layout) -> bool:
        return bool(key.shape[1])

    def widen(self, table: torch.Tensor, neox: bool) -> Pair:
        """The op gathers for itself, so each token is sent to its own row."""
        return torch.arange(0, table.shape[0], device=table.device), table.contiguous()

    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
        wide: Pair | None = None,
    ) -> Pair:
        rows, table = wide or self.widen(table, neox)
        query, key = sys.modules["torch_npu"].npu_mrope(
            *(rows, query.contiguous(), key.contiguous(), table, head_size),
            mrope_section=[0, 0, 0],
            rotary_mode="half" if neox else "interleave",
        )
        return query, key


class AscendKernel(WideningBackend):
    """`npu_apply_rotary_pos_emb`, on every chip. It overwrites what it is given.

    It is given copies, unless `overwrite` is asked for.
    """

    def __init__(self) -> None:
        super().__init__()
        self._interleaves = False

    def covers(self, device: torch.device, layout: Layout) -> bool:
        dtype, _, width, _ = layout
        chip = _chip()
        if chip is None or not hasattr(torch.ops.npu, "npu_apply_rotary_pos_emb"):
            return False
        # The other chips accept "interleave" too, and silently compute "half".
        schema = str(torch.ops.npu.npu_apply_rotary_pos_emb.default._schema)
        self._interleaves = chip == "950" and "rotary_mode" in schema
        dtypes = (torch.float16, torch.float32, *(() if chip == "310P" else (torch.bfloat16,)))
        return dtype in dtypes and (width <= 1024 if chip == "950" else width in (64, 128))

    def fits(self, query: torch.Tensor, key: torch.Tensor, layout: Layout) -> bool:
        dtype, head_size, width, _ = layout
        heads = (query.shape[1] + key.shape[1]) // head_size
        size = 4 if dtype == torch.bfloat16 else dtype.itemsize  # the op widens that to float32
        return bool(key.shape[1] and (5 * heads + 4) * width * size <= _ON_CHIP_BYTES)

    def widen(self, table: torch.Tensor, neox: bool) -> Pair:
        halves = torch.unflatten(table, 1, (2, -1)).transpose(0, 1)
        doubled = torch.stack((halves, halves), dim=-1 if self._interleaves and not neox else -2)
        cos, sin = doubled.reshape(2, 1, -1, 1, table.shape[1]).unbind()
        return cos, sin

    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
        wide: Pair | None = None,
        overwrite: bool = False,
    ) -> Pair:
        """With `overwrite`, and outside a trace, a contiguous input gets its result."""
        cos, sin = wide or self.widen(table, neox)
        interleave = not neox and self._interleaves
        regroup = not neox and not interleave  # GPT-J's pairs become halves, and back again
        heads = [torch.unflatten(each, 1, (-1, head_size)).unsqueeze(0) for each in (query, key)]
        parts = [each[..., : table.shape[1]] for each in heads]
        if regroup:
            parts = [_as_grid(each, (-1, 2)).contiguous().view(each.shape) for each in parts]
        if torch.compiler.is_compiling():
            ours = [False, False]
            turned = _opaque_op(parts[0], parts[1], cos, sin, interleave)
        else:
            ours = [overwrite and each.is_contiguous() for each in heads]
            parts = [a.contiguous() if regroup or b else _copy(a) for a, b in zip(parts, ours)]
            turned = _op(parts[0], parts[1], cos, sin, interleave)
        results = [_joined(*each, regroup) for each in zip(heads, turned, ours)]
        return results[0].reshape(query.shape), results[1].reshape(key.shape)


def _joined(heads: torch.Tensor, turned: torch.Tensor, in_place: bool, regroup: bool) -> Any:
    """The heads with their turned part put back."""
    width = turned.shape[-1]
    if in_place:
        if regroup:
            torch.unflatten(heads[..., :width], -1, (-1, 2)).copy_(_as_grid(turned, (2, -1)))
        elif turned.data_ptr() != heads.data_ptr():
            heads[..., :width].copy_(turned)
        return heads
    if regroup:
        turned = _as_grid(turned, (2, -1)).reshape(turned.shape)
    return torch.cat((turned, heads[..., width:]), dim=-1) if width < heads.shape[-1] else turned


def _as_grid(vectors: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """Reads the last dimension as a grid of this shape, and transposes it."""
    return torch.unflatten(vectors, -1, grid).transpose(-1, -2)


def _copy(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.clone(memory_format=torch.contiguous_format)


def _op(
    query: torch.Tensor, key: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleave: bool
) -> Pair:
    mode = {"rotary_mode": "interleave"} if interleave else {}
    query, key = sys.modules["torch_npu"].npu_apply_rotary_pos_emb(query, key, cos, sin, **mode)
    return query, key


def _on_copies(
    query: torch.Tensor, key: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleave: bool
) -> Pair:
    return _op(_copy(query), _copy(key), cos, sin, interleave)


# The vendor's op returns its inputs, and its schema does not say so. A compiler that saw it
# could reuse their memory while the results are still in it.
_opaque_op = torch.library.custom_op(
    "rope_shim::apply_rotary_pos_emb",
    _on_copies,
    mutates_args=(),
    schema="(Tensor q, Tensor k, Tensor cos, Tensor sin, bool interleave) -> (Tensor, Tensor)",
)
_opaque_op.register_fake(lambda q, k, *_: (q.new_empty(q.shape), k.new_empty(k.shape)))
