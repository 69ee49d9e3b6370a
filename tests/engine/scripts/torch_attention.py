"""Lets vLLM 0.11.0's official wheel, which has no CPU kernels, run its engine on a CPU.

Only attention over the paged cache is stood in for. The scheduler, runner and ropes are vLLM's.
"""

import os

import torch


def install():
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_CPU_OMP_THREADS_BIND="all")
    import vllm.platforms

    vllm.platforms.builtin_platform_plugins["cpu"] = lambda: "vllm.platforms.cpu.CpuPlatform"
    from vllm.v1.attention.backends import cpu_attn

    torch.ops._C.silu_and_mul = None  # looked up, and never called with custom ops off
    cpu_attn.TorchSDPAMetadataBuilderV1.build = lambda _, *a, common_attn_metadata, **k: (
        common_attn_metadata
    )
    cpu_attn.TorchSDPABackendImpl.forward = attend


def attend(impl, layer, query, key, value, cache, batch, **_):
    if batch is None:
        return query
    slots = cache.view(2, -1, key.shape[-1])
    block = slots.shape[1] // cache.shape[1]
    slots[0, batch.slot_mapping], slots[1, batch.slot_mapping] = key, value
    outputs = []
    for number, own in enumerate(query.split(batch.query_start_loc.diff().tolist())):
        at = torch.arange(int(batch.seq_lens[number]))
        keys, values = slots[:, batch.block_table_tensor[number, at // block] * block + at % block]
        heads = [t.unflatten(1, (-1, impl.head_size)).transpose(0, 1) for t in (own, keys, values)]
        seen = at <= at[-len(own) :, None]
        mixed = torch.nn.functional.scaled_dot_product_attention(*heads, seen, scale=impl.scale)
        outputs.append(mixed.transpose(0, 1).flatten(1))
    return torch.cat(outputs)
