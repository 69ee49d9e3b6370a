"""torch_npu's rotary ops on the CPU, for the chip in STANDIN_NPU_CHIP.

Each refuses what that chip's documentation rules out, and gets wrong what the chip gets wrong.
It shares no code with the shim.
"""

import os
import sys
import types

import torch

SOC_VERSIONS = {"910": 100, "310P": 202, "A2": 221, "A3": 251, "950": 260}
atb_table = None  # a static in the vendor's library: set once, for the life of the process


def chip():
    return os.environ["STANDIN_NPU_CHIP"]


npu = sys.modules["torch_npu.npu"] = types.ModuleType("torch_npu.npu")
npu.get_soc_version = lambda: SOC_VERSIONS[chip()]
npu.streams = sys.modules["torch_npu.npu.streams"] = types.ModuleType("torch_npu.npu.streams")
# vllm-ascend names these as it loads.
npu.Stream = npu.Event = npu.streams.Event = npu.NPUGraph = npu.ExternalEvent = object
npu.is_available = lambda: False
npu.compile_mode = {}
npu.set_compile_mode = npu.compile_mode.update
torch.npu = npu
_C = types.SimpleNamespace(_NPUTaskGroupHandle=object)


def _require(condition, reason, code=161002):
    if not condition:
        raise RuntimeError(f"error code {code}: {reason}")


def _turn(x, cos, sin, mode):
    if mode == "half":
        first, second = x.chunk(2, dim=-1)
        other = torch.cat((-second, first), dim=-1)
    else:
        other = torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2)
    return (x.float() * cos.float() + other.float() * sin.float()).to(x.dtype)


def _turn_heads(flat, rows, head_size, mode):
    """By `[tokens, cos | sin]` rows, leaving the rest of each head as it is."""
    cos, sin = (
        (torch.cat((each, each), -1) if mode == "half" else each.repeat_interleave(2, -1))[:, None]
        for each in rows.chunk(2, dim=-1)
    )
    heads = flat.reshape(len(rows), -1, head_size).clone()
    heads[..., : rows.shape[1]] = _turn(heads[..., : rows.shape[1]], cos, sin, mode)
    return heads.view(flat.shape)


def _apply_rotary_pos_emb(query, key, cos, sin, layout="BSH", rotary_mode="half"):
    _require(chip() != "910", "no such kernel for this chip")
    dtypes = [torch.float16, torch.float32] + [torch.bfloat16] * (chip() != "310P")
    _require(query.dtype in dtypes, f"{query.dtype} is not supported")
    _require(query.dtype == key.dtype == cos.dtype == sin.dtype, "the dtypes differ")
    _require(layout in ("BSH", "BSND") and query.ndim == key.ndim == 4, "not BSND")
    batch, tokens, _, width = query.shape
    _require((*key.shape[:2], key.shape[3]) == (batch, tokens, width), "q and k do not match")
    _require(cos.shape == sin.shape == (batch, tokens, 1, width), "cos and sin do not match q")
    if chip() == "950":
        _require(width <= 1024, f"last dimension {width}")
    else:
        _require(width in (64, 128), f"last dimension {width}")
        _require(query.numel() and key.numel(), "empty tensor")
        rotary_mode = "half"  # whatever was asked for, and with no error
    # It overwrites its inputs, though its schema does not say so.
    return tuple(each.copy_(_turn(each, cos, sin, rotary_mode)) for each in (query, key))


_library = torch.library.Library("npu", "DEF")
_library.define(
    "npu_apply_rotary_pos_emb(Tensor query, Tensor key, Tensor cos, Tensor sin, "
    'str layout="BSH", str rotary_mode="half") -> (Tensor, Tensor)'
)
_library.impl("npu_apply_rotary_pos_emb", _apply_rotary_pos_emb, "CPU")
_library.impl(
    "npu_apply_rotary_pos_emb", lambda q, k, *_: (torch.empty_like(q), torch.empty_like(k)), "Meta"
)


def npu_apply_rotary_pos_emb(query, key, cos, sin, *args, **kwargs):
    _require(cos is not None and sin is not None, "null tensor", code=161001)
    return torch.ops.npu.npu_apply_rotary_pos_emb(query, key, cos, sin, *args, **kwargs)


def _npu_rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox_style):
    global atb_table
    _require(query.dtype in [torch.float16] + [torch.bfloat16] * (chip() != "310P"), "bad dtype")
    _require(query.ndim == key.ndim and query.ndim in (2, 4), "q and k must be 2-D or 4-D")
    _require(len(query) == len(key) == len(positions) > 0, "the token counts differ, or are zero")
    if atb_table is None:
        atb_table = cos_sin_cache.clone()
    width = atb_table.shape[1]
    _require(head_size == width, "RopeOperation setup failed")
    _require(16 <= width <= 4096 and key.shape[-1] and key.shape[-1] % width == 0, "bad key width")
    _require(query.shape[-1] % key.shape[-1] == 0, "bad query width")
    for each in (query, key):
        mode = "half" if is_neox_style else "interleave"
        each.copy_(_turn_heads(each, atb_table[positions], width, mode))


def npu_rotary_mul(x, cos, sin, rotary_mode="half"):
    _require(x.ndim == cos.ndim == 4 and x.shape[-1] == cos.shape[-1], "cos and sin do not match x")
    return _turn(x, cos, sin, rotary_mode)


def npu_interleave_rope(x, cos, sin):
    """It pairs neighbours, and leaves the result as halves."""
    return npu_rotary_mul(torch.cat((x[..., ::2], x[..., 1::2]), dim=-1), cos, sin)


def npu_mrope(
    positions,
    query,
    key,
    cos_sin_cache,
    head_size,
    *,
    mrope_section=None,
    rotary_mode="half",
    cache_mode="default",
):
    _require(chip() in ("A2", "A3", "950"), "no such kernel for this chip")
    _require(cache_mode == "default", "the stand-in has only the default cache mode")
    _require(query.ndim == key.ndim == 2, "q and k must be 2-D")
    width = cos_sin_cache.shape[1]
    _require(width % (16 if query.dtype == torch.float32 else 32) == 0, f"rotary width {width}")
    rows = cos_sin_cache[positions]
    if any(mrope_section or ()):
        _require(positions.ndim == 2 and 2 * sum(mrope_section) == width, "bad sections")
        pieces = rows.split(list(mrope_section) * 2, dim=-1)
        rows = torch.cat([piece[index % 3] for index, piece in enumerate(pieces)], dim=-1)
    _require(rows.ndim == 2, "plain rope takes 1-D positions")
    return tuple(_turn_heads(each, rows, head_size, rotary_mode) for each in (query, key))
