"""torch_npu's `npu_apply_rotary_pos_emb`, the one rotary op that 310P, A2, A3 and 950 all have.

`_npu_rotary_embedding` is never used, not even to check it: it keeps the first table it sees.
"""

from __future__ import annotations

import importlib
import sys

import torch

from rope_shim.devices.backend import Backend, Layout, Pair

_CHIPS = {
    range(200, 206): "310P",
    range(220, 226): "A2",
    range(250, 256): "A3",
    range(260, 261): "950",
}
# The op holds a token's heads in on-chip memory. Its capacity is not documented; this is a guess
# on the small side, and a model with more heads takes the torch path.
_ON_CHIP_BYTES = 192 * 1024


class AscendKernel(Backend):
    """Leaves q and k as they were, though the op overwrites what it is given."""

    def __init__(self) -> None:
        super().__init__()
        self._interleaves = False

    def covers(self, device: torch.device, layout: Layout) -> bool:
        dtype, _, width, _ = layout
        soc = importlib.import_module("torch_npu").npu.get_soc_version()
        chip = next((name for socs, name in _CHIPS.items() if soc in socs), None)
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

    def launch(
        self,
        table: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor,
        head_size: int,
        neox: bool,
    ) -> Pair:
        width = table.shape[1]
        interleave = not neox and self._interleaves
        regroup = not neox and not interleave  # GPT-J's pairs become halves, and back again
        halves = torch.unflatten(table, 1, (2, -1)).transpose(0, 1)
        doubled = torch.stack((halves, halves), dim=-1 if interleave else -2)
        cos, sin = doubled.reshape(2, 1, -1, 1, width).unbind()

        heads = [torch.unflatten(each, 1, (-1, head_size)).unsqueeze(0) for each in (query, key)]
        parts = [each[..., :width] for each in heads]
        if regroup:
            parts = [_transposed(each, (-1, 2)) for each in parts]
        op = _opaque_op if torch.compiler.is_compiling() else _on_copies
        turned = list(op(parts[0], parts[1], cos, sin, interleave))
        if regroup:
            turned = [_transposed(each, (2, -1)) for each in turned]
        if width < head_size:
            turned = [torch.cat((a, b[..., width:]), dim=-1) for a, b in zip(turned, heads)]
        return turned[0].reshape(query.shape), turned[1].reshape(key.shape)


def _transposed(vectors: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """Reads the last dimension as a grid of this shape, and writes it out column by column."""
    return torch.unflatten(vectors, -1, grid).transpose(-1, -2).reshape(vectors.shape)


def _on_copies(
    query: torch.Tensor, key: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleave: bool
) -> Pair:
    copies = [each.clone(memory_format=torch.contiguous_format) for each in (query, key)]
    mode = {"rotary_mode": "interleave"} if interleave else {}
    query, key = sys.modules["torch_npu"].npu_apply_rotary_pos_emb(*copies, cos, sin, **mode)
    return query, key


# The vendor's op returns its inputs, and its schema does not say so. A compiler that saw it
# could reuse their memory while the results are still in it.
_opaque_op = torch.library.custom_op(
    "rope_shim::apply_rotary_pos_emb",
    _on_copies,
    mutates_args=(),
    schema="(Tensor q, Tensor k, Tensor cos, Tensor sin, bool interleave) -> (Tensor, Tensor)",
)
_opaque_op.register_fake(lambda q, k, *_: (q.new_empty(q.shape), k.new_empty(k.shape)))
