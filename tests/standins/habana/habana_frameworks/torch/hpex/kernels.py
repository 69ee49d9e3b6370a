"""Gaudi's rotary kernel on the CPU. It refuses whatever Intel's own tests do not cover."""

import enum

import torch

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class RotaryPosEmbeddingMode(enum.Enum):
    BLOCKWISE = 0
    PAIRWISE = 1


def apply_rotary_pos_emb(
    p, cos, sin, position_ids=None, offset=0, mode=RotaryPosEmbeddingMode.BLOCKWISE, /
):
    if position_ids is not None or offset:
        raise NotImplementedError("the stand-in covers only the form that vLLM uses")
    if not all(each.dtype in DTYPES for each in (p, cos, sin)):
        raise RuntimeError(f"the kernel takes only {DTYPES}")
    if not (
        p.ndim in (3, 4)
        and cos.shape == sin.shape
        and cos.ndim == p.ndim
        and cos.shape[-1] == p.shape[-1]
        and p.shape[-1] % 2 == 0
        and all(size in (1, full) for size, full in zip(cos.shape, p.shape))
    ):
        raise RuntimeError(f"cos {list(cos.shape)} does not suit an input of {list(p.shape)}")

    dtype = torch.float32 if torch.float32 in (p.dtype, cos.dtype, sin.dtype) else p.dtype
    p, cos, sin = p.to(dtype), cos.to(dtype), sin.to(dtype)
    if mode.value == RotaryPosEmbeddingMode.BLOCKWISE.value:
        first, second = p.chunk(2, dim=-1)
        turned = torch.cat((-second, first), dim=-1)
    else:
        turned = torch.stack((-p[..., 1::2], p[..., ::2]), dim=-1).flatten(-2)
    return p * cos + turned * sin


class FusedSDPA:
    """Only imported."""
