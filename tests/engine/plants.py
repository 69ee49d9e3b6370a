"""Faults to plant in a real engine, where `check` cannot see them without it."""

import torch
import wrapt


def in_kernel():
    """It keeps positions in bfloat16."""

    @wrapt.patch_function_wrapper("vllm._custom_ops", "rotary_embedding")
    def rounded(kernel, _, args, kwargs):
        return kernel(args[0].bfloat16().long(), *args[1:], **kwargs)


def in_positions(shift):
    """`shift` moves the positions of each request that the runner hands the model, in place."""

    @wrapt.patch_function_wrapper("vllm.model_executor.models.qwen3", "Qwen3ForCausalLM.forward")
    def shifted(forward, _, args, kwargs):
        from vllm.forward_context import get_forward_context

        if batch := get_forward_context().attn_metadata:
            starts = next(iter(batch.values())).query_start_loc.tolist()
            positions = kwargs["positions"] = kwargs["positions"].clone()
            shift([positions[first:last] for first, last in zip(starts, starts[1:])])
        return forward(*args, **kwargs)


def in_decode():
    """A new token's cos and sin are those of the step before."""
    in_positions(lambda requests: [each.sub_(1) for each in requests if _is_decoding(each)])


def _is_decoding(positions):
    return len(positions) == 1 and positions[0] % 128  # a cache hit may leave one token, too


def in_cache_hit():
    """The tokens after a hit are numbered from 0."""
    has_hit = [False]

    @wrapt.patch_function_wrapper(
        "vllm.v1.core.kv_cache_manager", "KVCacheManager.get_computed_blocks"
    )
    def noted(look_up, _, args, kwargs):
        found = look_up(*args, **kwargs)
        has_hit[0] = found[1] > 0
        return found

    in_positions(lambda requests: [each.sub_(each[0] * has_hit[0]) for each in requests])


def between_neighbours():
    """In a batch, a request's first token takes the position of the one before it."""

    def leak(requests):
        for before, each in zip(requests, requests[1:]):
            each[:1] = before[-1:]

    in_positions(leak)


def at_the_edge_of_a_chunk():
    """One token in a thousand."""
    in_positions(lambda requests: [each[:1].zero_() for each in requests if len(each) > 200])


def not_a_number():
    @wrapt.patch_function_wrapper("vllm._custom_ops", "rotary_embedding")
    def overflowing(kernel, _, args, kwargs):
        args[1][args[0] > 1400] = torch.inf
        return kernel(*args, **kwargs)


def in_drafts_state():
    """After a cache hit, the draft is handed the target's states in the wrong order."""

    @wrapt.patch_function_wrapper("vllm.model_executor.models.glm4_moe_mtp", "Glm4MoeMTP.forward")
    def reversed_states(forward, _, args, kwargs):
        if 100 < kwargs["positions"][0] < 1000:
            kwargs["hidden_states"] = kwargs["hidden_states"].flip(0)
        return forward(*args, **kwargs)


PLANTS = {
    each.__name__: each
    for each in (
        in_kernel,
        in_decode,
        in_cache_hit,
        between_neighbours,
        at_the_edge_of_a_chunk,
        not_a_number,
        in_drafts_state,
    )
}
