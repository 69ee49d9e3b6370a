"""vllm-ascend's kernels that norm q and k and then turn them, under Triton's interpreter.

They bypass the rope's `forward`, so no patch to it reaches them. All pair as NeoX.
"""

import importlib
import os

import pytest
import torch

from rope_shim.core.packages import locate
from rope_shim.harness import world
from rope_shim.probing import reference
from rope_shim.probing.fixtures import ascend

pytestmark = pytest.mark.skipif(not os.environ.get("STANDIN_NPU_TRITON"), reason="no Triton")
SHAPES = [(64, 64), (128, 128), (128, 64), (256, 64), (80, 80), (96, 96), (128, 96), (192, 192)]
SECTIONS = [(128, [16, 24, 24]), (128, [24, 20, 20]), (128, [8, 12, 12]), (256, [11, 11, 10])]
SECTIONS += [(96, [16, 16, 16]), (80, [14, 13, 13])]
TOKENS, HEADS, KV_HEADS, LENGTH, EPS = 5, 6, 2, 64, 1e-6


@pytest.fixture
def kernels(monkeypatch):
    """Imports a module of kernels, and gives the interpreter what Ascend's Triton has besides."""
    import triton.language as tl
    from triton import _utils
    from triton.language.semantic import TritonSemantic
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import TensorHandle

    def wrapped(values, like):
        kind = tl.block_type(like.dtype, list(values.shape)) if values.ndim else like.dtype
        return tl.tensor(TensorHandle(values.reshape(values.shape or 1), like.dtype), kind)

    def number(value):
        return int(value.handle.data.item() if isinstance(value, tl.tensor) else value)

    def window(offsets, sizes, strides):
        bounds = zip(*(map(number, each) for each in (offsets, sizes, strides)))
        return tuple(slice(start, start + size * step, step) for start, size, step in bounds)

    def extract_slice(whole, offsets, sizes, strides):
        return wrapped(whole.handle.data[window(offsets, sizes, strides)].copy(), whole)

    def insert_slice(whole, part, offsets, sizes, strides):
        values = whole.handle.data.copy()
        values[window(offsets, sizes, strides)] = part.handle.data
        return wrapped(values, whole)

    def get_element(whole, index):
        return wrapped(whole.handle.data[tuple(map(number, index))], whole)

    def arange_of_any_length(semantic, start, end, **_):
        values = semantic.builder.create_make_range(None, start, end)
        return tl.tensor(values, tl.block_type(tl.int32, [end - start]))

    def in_float32(method):
        """The interpreter cannot compute in bfloat16."""
        return lambda *args: method(*(tl.float32 if a is tl.bfloat16 else a for a in args))

    monkeypatch.setattr(TritonSemantic, "arange", arange_of_any_length)
    monkeypatch.setattr(_utils, "is_power_of_two", lambda size: True)
    for name in ("cast", "full"):
        monkeypatch.setattr(TritonSemantic, name, in_float32(getattr(TritonSemantic, name)))
    monkeypatch.setattr(Autotuner, "_bench", lambda *args, **kwargs: [0.0] * 3)  # needs a device

    def imported(name):
        if not locate(name := f"vllm_ascend.ops.triton.linearnorm.{name}"):
            pytest.skip("not in this release")
        module = importlib.import_module(name)
        for each in (extract_slice, insert_slice, get_element):
            monkeypatch.setattr(module, each.__name__, each, raising=False)
        return module

    with ascend.fresh_worker():
        yield imported


class Layer:
    def __init__(self, head, width, axes=None):
        self.head, self.axes, self.freqs = head, axes, reference.frequencies(width, 1e4)
        self.sizes = [HEADS * head, KV_HEADS * head]
        self.qkv = world.noise(TOKENS, (HEADS + 2 * KV_HEADS) * head)
        self.positions = world.spread_positions(LENGTH, *[3] * bool(axes), TOKENS)
        angles = torch.outer(torch.arange(LENGTH).double(), self.freqs)
        self.table = torch.cat((angles.cos(), angles.sin()), dim=1).float()

    def error(self, turned, *, over_all_heads=False):
        errors = []
        for got, given in zip(turned[:2], self.qkv.split([*self.sizes, self.sizes[1]], dim=1)):
            rows = given if over_all_heads else given.reshape(-1, self.head)
            normed = torch.nn.functional.rms_norm(rows, rows.shape[-1:], eps=EPS).view(given.shape)
            due = reference.rotate(normed, self.positions, self.freqs, self.head, axes=self.axes)
            errors.append(reference.relative_error(got, due))
        return max(errors)


@pytest.mark.parametrize("variant", ["", "_simt", "_vnorm"])
@pytest.mark.parametrize(("head", "width"), SHAPES)
def test_plain(kernels, variant, head, width):
    name, layer, ones = f"split_qkv_rmsnorm_rope{variant}", Layer(head, width), torch.ones(head)
    launch = getattr(kernels(name), f"{name}_impl")
    turned = launch(layer.qkv, layer.table, layer.positions, ones, ones, *layer.sizes, head, EPS)
    assert layer.error(turned) < 1e-5


@pytest.mark.parametrize(("head", "width"), SHAPES)
def test_minimaxs_norm_over_all_heads(kernels, head, width):
    launch = kernels("split_qkv_tp_rmsnorm_rope").split_qkv_tp_rmsnorm_rope_impl
    layer = Layer(head, width)
    cos, sin = (each.repeat(1, 2) for each in layer.table[layer.positions].chunk(2, dim=1))
    weights = map(torch.ones, layer.sizes)
    turned = launch(layer.qkv, *weights, *layer.sizes, head, width, EPS, 1, cos, sin)
    assert layer.error(turned, over_all_heads=True) < 1e-5


@pytest.mark.parametrize("interleaved", [True, False], ids=["interleaved", "in blocks"])
@pytest.mark.parametrize(("head", "sections"), SECTIONS, ids=str)
def test_mrope(kernels, head, sections, interleaved):
    width, ones = 2 * sum(sections), torch.ones(head)
    layer = Layer(head, width, reference.frequency_axes(sections, interleaved=interleaved))
    turned = kernels("split_qkv_rmsnorm_mrope").triton_split_qkv_rmsnorm_mrope(
        *(layer.qkv, ones, ones, layer.table[layer.positions], HEADS, KV_HEADS, head, EPS),
        mrope_section=sections,
        is_interleaved=interleaved,
        rope_dim=width,
    )
    assert layer.error(turned) < 1e-5
