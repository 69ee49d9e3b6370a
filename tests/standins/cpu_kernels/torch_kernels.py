"""Our own torch versions of the few CPU kernels that vLLM's engine cannot do without."""

import torch

from rope_shim.harness.stubs import ACTIVATIONS


def supply(ops):
    for name in ACTIVATIONS:  # looked up, and never called with custom ops off
        setattr(torch.ops._C, name, None)
    torch.ops._C.compute_slot_mapping_kernel_impl = find_slots
    ops.cpu_attn_get_scheduler_metadata = lambda *_, **__: None
    ops.cpu_attn_reshape_and_cache, ops.cpu_attention_with_kv_cache = store, attend


def find_slots(starts, positions, block_table, slots, block_size):
    requests = torch.repeat_interleave(starts.diff().long())
    where = positions[: len(requests)]
    slots[: len(requests)] = block_table[requests, where // block_size] * block_size
    slots[: len(requests)] += where % block_size


def store(key, value, key_cache, value_cache, slots, *_, **__):
    """A cache is [block, head, token, width]."""
    (tokens,), size = (slots >= 0).nonzero(as_tuple=True), key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots[tokens] // size, :, slots[tokens] % size] = new[tokens]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **how):
    assert how["causal"] and how["alibi_slopes"] is None
    window = how["sliding_window"]  # a count of tokens, or of those to the left and right
    window = window[0] + 1 if isinstance(window, tuple) else window or 0
    starts, size = query_start_loc.tolist(), key_cache.shape[2]
    for request, length in enumerate(seq_lens.tolist()):
        rows, at = slice(*starts[request : request + 2]), torch.arange(length)
        queries = query[rows].float().transpose(0, 1)
        keys, values = (
            cache[block_table[request, at // size].long(), :, at % size]
            .float()
            .transpose(0, 1)
            .repeat_interleave(query.shape[1] // cache.shape[1], 0)
            for cache in (key_cache, value_cache)
        )
        scores = queries @ keys.mT * how["scale"]
        if cap := how["softcap"]:
            scores = (scores / cap).tanh() * cap
        back = at[length - queries.shape[1] :, None] - at
        scores.masked_fill_((back < 0) | (back >= (window if window > 0 else length)), -torch.inf)
        if (sinks := how["s_aux"]) is not None:
            scores = torch.cat([scores, sinks[:, None, None].expand(-1, len(back), 1)], -1)
        output[rows] = (scores.softmax(-1)[..., :length] @ values).transpose(0, 1)
