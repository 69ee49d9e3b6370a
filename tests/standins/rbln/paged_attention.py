"""Stands in for the attention ops that Rebellions' compiler supplies, on the CPU."""

import itertools
import sys

import torch


def install():
    """Call it after importing the decoder."""
    ops = sys.modules.get("optimum.rbln.ops")
    for name in dir(ops):  # 0.7.3 declares them lazily, which fails once they are replaced
        if name.startswith("register_rbln_custom_paged"):
            getattr(ops, name)()
    kinds = itertools.product(("", "flash_"), ("", "causal_"), ("prefill", "decode"))
    for flash, causal, phase in kinds:
        op = _causal if causal else _masked
        setattr(torch.ops.rbln_custom_ops, f"paged_{flash}{causal}attn_{phase}", op)


def _causal(q, k, v, *args, mask=None, is_bidirectional=False, **kwargs):
    assert mask is None
    assert not is_bidirectional
    return _masked(q, k, v, None, *args, **kwargs)


def _masked(q, k, v, mask, kcache, vcache, seq, scale, block_table, block_size, partition=None):
    batch, kv_heads, _, tokens, head_size = q.shape
    assert k.shape == v.shape == (batch, kv_heads, 1, tokens, head_size)
    assert kcache.shape[1:] == (kv_heads, 1, block_size, head_size)
    assert block_table.dtype == torch.int16
    outputs = []
    for row, blocks in enumerate(block_table.view(batch, -1).long()):
        cached = int(seq[row].sum())  # flash attention counts each partition
        slots = torch.arange(cached + tokens)
        block, offset = blocks[slots // block_size], slots % block_size
        for cache, new in ((kcache, k), (vcache, v)):
            cache[block[cached:], :, 0, offset[cached:]] = new[row, :, 0].transpose(0, 1)
        keys, values = (each[block, :, :, offset].permute(1, 2, 0, 3) for each in (kcache, vcache))
        visible = slots <= slots[cached:, None] if mask is None else mask[row, ..., slots] > 0
        scores = (q[row] @ keys.mT * scale).masked_fill(~visible, -torch.inf)
        outputs.append(scores.softmax(-1) @ values)
    return torch.stack(outputs)
