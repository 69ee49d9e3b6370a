"""Our own torch versions of the few CPU kernels that vLLM's engine cannot do without."""

import torch

from rope_shim.harness.stubs import ACTIVATIONS


def supply(ops):
    for name in ACTIVATIONS:  # looked up, and never called with custom ops off
        setattr(torch.ops._C, name, None)
    torch.ops._C.compute_slot_mapping_kernel_impl = find_slots
    ops.cpu_attn_get_scheduler_metadata = lambda *_, **__: None
    ops.cpu_attn_reshape_and_cache, ops.cpu_attention_with_kv_cache = store, attend
    ops.cpu_prepack_moe_weight = lambda weight, isa: weight
    torch.ops._C.cpu_fused_moe = silent_experts
    ops.mla_decode_kvcache_cpu = attend_to_latents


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
    assert how["causal"]
    assert how["alibi_slopes"] is None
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


def attend_to_latents(output, query, cache, scale, block_table, seq_lens):
    """One token for each request. The cache is [block, token, latent and rotated key]."""
    for request, length in enumerate(seq_lens.tolist()):
        keys = cache[block_table[request].long()].flatten(0, 1)[:length].float()
        weights = (query[request].float() @ keys.T * scale).softmax(-1)
        output[request] = weights @ keys[:, : output.shape[-1]]


def silent_experts(output, hidden, up, down, up_bias, down_bias, *_, **__):
    """It serves only a miniature, whose experts are all zeros."""
    assert not any(each.any() for each in (down, down_bias) if each is not None)
    output.zero_()


class EachRow:
    """Launched like a Triton kernel, whose interpreter would take a program's time for each row."""

    def __init__(self, function):
        self._function = function

    def __getitem__(self, grid):
        return self._function


@EachRow
def pick_logprobs(output, logits, stride, tokens, *_, **__):
    output[:] = logits.float().log_softmax(-1).gather(1, tokens)


@EachRow
def rank(output, logits, stride, tokens, *_, **__):
    output[:] = (logits >= logits.gather(1, tokens[:, None].long())).sum(1)


def attend_in_0_11(impl, layer, query, key, value, cache, batch, **_):
    """That release has no kernel to replace, only its back end's `forward`."""
    if batch is None:
        return query
    query, key, value = (each.unflatten(1, (-1, impl.head_size)) for each in (query, key, value))
    caches = cache.view(2, cache.shape[1], key.shape[1], -1, impl.head_size)
    store(key, value, *caches, batch.slot_mapping)
    output, requests = torch.empty_like(query), (batch.query_start_loc, batch.seq_lens)
    how = {"scale": impl.scale, "sliding_window": impl.sliding_window, "causal": True}
    how.update(alibi_slopes=impl.alibi_slopes, softcap=None, s_aux=None)
    attend(query, *caches, output, *requests, batch.block_table_tensor, **how)
    return output.flatten(1)
