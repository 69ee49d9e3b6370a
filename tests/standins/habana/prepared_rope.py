"""What the stand-ins for the fork and the plugin share: cos and sin prepared once a pass."""

import torch


def prepare(rope, cache, positions, offsets):
    if offsets is not None:
        positions = positions + offsets.view(len(positions), -1)
    keep(rope, cache.index_select(0, positions.flatten()))


def keep(rope, rows):
    neox = getattr(rope, "is_neox_style", True)
    for name, half in zip(("cos", "sin"), rows[:, None].chunk(2, dim=-1)):
        wide = torch.cat((half, half), dim=-1) if neox else half.repeat_interleave(2, dim=-1)
        rope.register_buffer(name, wide, persistent=False)


def turn(kernel, rope, tokens, query, key):
    from habana_frameworks.torch.hpex.kernels import RotaryPosEmbeddingMode as Mode

    mode = Mode.BLOCKWISE if getattr(rope, "is_neox_style", True) else Mode.PAIRWISE
    width, results = rope.sin.shape[-1], []
    for vectors in (query, key):
        heads = vectors.view(tokens, -1, rope.head_size)
        turned = kernel(heads[..., :width], rope.cos, rope.sin, None, 0, mode)
        results.append(torch.cat((turned, heads[..., width:]), dim=-1).reshape(vectors.shape))
    return tuple(results)
