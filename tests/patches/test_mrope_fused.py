import contextlib
import dataclasses
import gc
import inspect
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from rope_shim.compat.features import rotary_module
from rope_shim.compat.signatures import accepts
from rope_shim.harness import models, world
from rope_shim.probing import reference
from rope_shim.probing.fixtures.op_count import count_ops
from tests.devices import contract

SECTIONS = [8, 12, 12]


def make_mrope(theta=1e4, custom_ops="all", length=64, **options):
    with world.vllm_context(custom_ops):
        return models.make_rope(
            64, length, {"mrope_section": SECTIONS, "rope_theta": theta}, **options
        )


def assert_right(rope, positions):
    query = world.noise(positions.shape[-1], 128)
    axes = reference.frequency_axes(SECTIONS) if positions.ndim == 2 else None
    freqs = reference.frequencies(64, rope.base)
    want = reference.rotate(query, positions, freqs, 64, neox=rope.is_neox_style, axes=axes)
    for got in rope(positions, query.clone(), query.clone()):
        assert reference.relative_error(got, want) < 1e-5


STEPS = st.sampled_from(["target", "draft", "move in place", "grow", "text only", "new pass"])


@given(st.lists(STEPS, max_size=12), st.booleans())
def test_never_stale(steps, neox):
    ropes = {"target": make_mrope(neox=neox), "draft": make_mrope(100)}
    with torch.inference_mode():  # as vLLM runs; these tensors keep no version
        buffer, tokens = world.spread_positions(32, 3, 16), 2
        for one_pass in " ".join(each.replace(" ", "_") for each in steps).split("new_pass"):
            with world.forward_pass():
                for step in one_pass.split():
                    if step == "move_in_place":
                        buffer[1] += 1
                    tokens += step == "grow"
                    positions = buffer[0, :tokens] if step == "text_only" else buffer[:, :tokens]
                    assert_right(ropes.get(step, ropes["target"]), positions)


@given(
    contract.ropes().flatmap(lambda rope: st.lists(contract.calls(rope), min_size=1, max_size=3))
)
def test_the_whole_contract_inside_one_pass(calls):
    like = calls[0].rope
    width = like.cos_sin_cache.shape[1]
    with world.vllm_context("all"), world.forward_pass():
        rope = rotary_module().MRotaryEmbedding(
            like.head_size,
            width,
            8,
            1e4,
            like.is_neox_style,
            like.cos_sin_cache.dtype,
            like.mrope_section,
        )
        rope.cos_sin_cache, rope.mrope_interleaved = like.cos_sin_cache, like.mrope_interleaved
        for call in calls:
            if call.key is None or not len(call.query):
                continue  # vLLM's code takes these, and raises
            for _ in range(2):  # the second finds the first one's table
                dataclasses.replace(call, offsets=None).check(lambda *args: rope(*args[:3]))


def as_stock_and_shim(use, in_pass):
    """What `use(forward)` gives, or raises, on vLLM's own forward and on ours."""
    rope, outcomes = make_mrope(), []
    if hasattr(type(rope), "forward_native"):
        rope._forward_method = rope.forward_native  # a CUDA build would choose Triton
    for forward in (inspect.unwrap(type(rope).forward).__get__(rope), rope.forward):
        with world.forward_pass() if in_pass else contextlib.nullcontext(), torch.enable_grad():
            rope(POSITIONS, *split(QKV))  # leaves a table that must not be taken for granted
            try:
                outcomes.append(use(forward))
            except Exception as error:
                outcomes.append(error)
    return outcomes


POSITIONS = torch.arange(15).view(3, 5)
QKV = torch.randn(5, 256, generator=torch.Generator().manual_seed(0))


def split(qkv):
    return (qkv * 1).split([128, 64, 64], dim=1)[:2]


@given(
    st.sampled_from([(5,), (3, 5), (3, 5), (1, 5), (4, 5), (3, 1), (3, 0), (3, 5, 1), (3, 10)]),
    st.sampled_from([0, 0, -1, -64, -65, 60]),
    st.sampled_from([torch.int64, torch.int64, torch.int32, torch.int16, torch.float32]),
    st.sampled_from([torch.float32, torch.float32, torch.float64]),
    st.sampled_from([(), (), (None,), (torch.arange(5),)]),
    st.booleans(),
)
def test_whatever_stock_takes_gives_stocks_result(shape, start, dtype, key_dtype, more, in_pass):
    positions = (start + torch.arange(torch.Size(shape).numel())).view(shape).to(dtype)

    def use(forward):
        query, key = split(QKV)
        return forward(positions, query, key.to(key_dtype), *more)

    stock, shim = as_stock_and_shim(use, in_pass)
    if isinstance(stock, Exception):
        assert isinstance(shim, Exception)
    else:
        torch.testing.assert_close(shim, stock)


def gradient(forward):
    qkv = QKV.clone().requires_grad_()
    (forward(POSITIONS, *split(qkv))[0] * QKV[:, 128:]).sum().backward()
    return qkv.grad


def tangent(forward):
    with forward_ad.dual_level():
        turned, _ = forward(POSITIONS, *split(forward_ad.make_dual(QKV, QKV.flip(0))))
        return forward_ad.unpack_dual(turned).tangent


def fake(forward):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        return list(forward(*map(mode.from_tensor, (POSITIONS, *split(QKV))))[0].shape)


def traced(trace):
    def use(forward):
        graph = trace(lambda positions, qkv: forward(positions, *split(qkv)), (POSITIONS, QKV))
        return graph(POSITIONS + 9, QKV)

    return use


USES = {
    "gradient": gradient,
    "tangent": tangent,
    "fake": fake,
    "jit.trace": traced(torch.jit.trace),
    "make_fx": traced(lambda function, inputs: make_fx(function)(*inputs)),
    "vmap": lambda forward: torch.vmap(lambda qkv: forward(POSITIONS, *split(qkv)))(QKV[None]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_pass", [True, False])
@pytest.mark.parametrize("name", USES)
def test_gradients_fake_tensors_and_tracing_are_stocks(name, in_pass):
    stock, shim = as_stock_and_shim(USES[name], in_pass)
    assert not isinstance(stock, Exception), stock
    torch.testing.assert_close(shim, stock)


def test_one_gather_for_a_pass_and_none_kept_after_it():
    import vllm.forward_context

    rope, positions = make_mrope(length=4096), torch.arange(6).view(3, 2)
    with count_ops() as ops:
        for _ in range(2):
            with world.forward_pass():
                for _ in range(28):
                    rope(positions, torch.ones(2, 64), torch.ones(2, 64))
                tables = vllm.forward_context.get_forward_context()._rope_shim_tables
                table = weakref.ref(inspect.getclosurevars(tables[rope][-1]).nonlocals["table"])
                assert table().untyped_storage().nbytes() == 2 * 64 * 4
                del tables
    gc.collect()
    assert (ops["gather"], ops["embedding"], table()) == (2, 0, None)


def test_outside_a_pass_every_call_gathers():
    rope, positions = make_mrope(), torch.arange(6).view(3, 2)
    with count_ops() as ops:
        for _ in range(3):
            rope(positions, torch.ones(2, 64), torch.ones(2, 64))
    assert ops["index"] == 3


def test_a_new_table_on_the_rope_is_noticed_within_a_pass():
    rope, other, positions = make_mrope(), make_mrope(100), torch.arange(6).view(3, 2)
    with world.forward_pass():
        assert_right(rope, positions)
        rope.cos_sin_cache, rope.base = other.cos_sin_cache, other.base
        assert_right(rope, positions)


def test_compiled_agrees_with_eager():
    rope, positions, query = make_mrope(), torch.arange(6).view(3, 2), world.noise(2, 64)
    if hasattr(rope, "forward_native"):
        rope._forward_method = rope.forward_native  # as vLLM dispatches under Inductor
    compiled = torch.compile(rope, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        *(each(positions, query + 0, query + 0) for each in (compiled, rope))
    )


def test_subclasses_and_a_disabled_custom_op_keep_vllms_code():
    class OwnMaths(rotary_module().MRotaryEmbedding):
        pass

    with world.vllm_context("all"):
        subclass = OwnMaths(64, 64, 64, 10000, True, torch.float32, SECTIONS)
    subclass._forward_method = subclass.forward_native
    for rope in (subclass, make_mrope(custom_ops="none")):
        with count_ops() as ops:
            rope(torch.arange(6).view(3, 2), torch.ones(2, 64), torch.ones(2, 64))
        assert ops["index"] == 1
        assert ops["embedding"] == ops["gather"] == 0


@pytest.mark.parametrize(
    "path", ["forward", "forward_cuda", "forward_hip", "forward_xpu", "forward_cpu"]
)
def test_plain_rope_keeps_its_flashinfer_aiter_and_xpu_kernels(path):
    method = getattr(rotary_module().RotaryEmbedding, path)
    assert "rope_shim" not in method.__code__.co_filename.split("site-packages")[-1]
    assert inspect.unwrap(method) is method


def test_a_rope_without_a_cache_still_builds():
    plain = rotary_module().RotaryEmbedding
    if not accepts(plain.__init__, "init_cache"):
        pytest.skip("this release always builds the cache")
    assert not hasattr(
        plain(64, 64, 8, 10000, True, torch.float32, init_cache=False), "cos_sin_cache"
    )
