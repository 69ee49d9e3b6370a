import os
from functools import partial
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from torch.fx.experimental.proxy_tensor import make_fx

from rope_shim.devices.ascend import AscendCopyingKernel, AscendKernel
from rope_shim.devices.vllm_kernel import VllmKernel
from rope_shim.patches import _fused
from rope_shim.probing.fixtures.op_count import count_ops
from rope_shim.rotary.rotate import rotate
from rope_shim.rotary.table import gather
from tests.devices import contract

CPU = torch.device("cpu")
COMMON = (torch.float16, 128, 128, True)


def has_cpu_kernel():
    import vllm._custom_ops  # noqa: F401

    return VllmKernel().covers(CPU, COMMON)


@pytest.fixture(scope="module", params=["vllm", "910", "310P", "A2", "A3", "950", "A2 copying"])
def backend(request):
    """vLLM's kernel where this build has one, and else the torch path; then each Ascend chip."""
    if request.param == "vllm":
        has_cpu_kernel()
        yield VllmKernel()
    else:
        request.getfixturevalue("torch_npu")
        chip, _, copying = request.param.partition(" ")
        with mock.patch.dict(os.environ, STANDIN_NPU_CHIP=chip):
            yield AscendCopyingKernel() if copying else AscendKernel()


@settings(max_examples=100)
@given(contract.sequences())
def test_the_whole_contract_over_sequences_of_calls(backend, sequence):
    # A kernel that is used wrongly is dropped with a warning, and would hide behind torch.
    with mock.patch("rope_shim.devices.backend.logger") as logger:
        for call in sequence:
            call.check(partial(_fused.forward, backend, call.rope))
    logger.warning.assert_not_called()


def common_step(backend, neox=True):
    cache = torch.randn(32, 128, generator=torch.Generator().manual_seed(0)).half()
    backend.check(CPU, (torch.float16, 128, 128, neox))

    def step(positions, qkv):
        query, key, _ = qkv.clone().split([256, 128, 128], dim=1)
        return backend.rotate(gather(cache, positions, [16, 24, 24]), query, key, 128, neox)

    return step, torch.arange(12).view(3, 4), cache.view(-1, 512)[:4]


def test_a_captured_graph_follows_its_positions(backend):
    """Tracing also fails if the host reads a value, which on a device would be a sync."""
    step, positions, qkv = common_step(backend)
    graph = make_fx(step)(positions, qkv)
    positions += 9
    torch.testing.assert_close(graph(positions, qkv), step(positions, qkv))


@pytest.mark.parametrize("neox", [True, False])
@pytest.mark.parametrize("chip", ["310P", "A2", "950"])
def test_ascend_takes_one_launch_eager_or_compiled(torch_npu, monkeypatch, chip, neox):
    monkeypatch.setenv("STANDIN_NPU_CHIP", chip)
    step, positions, qkv = common_step(AscendKernel(), neox)
    with count_ops() as ops:
        eager = step(positions, qkv)
    assert (ops["npu_apply_rotary_pos_emb"], ops["addcmul"]) == (1, 0)
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(positions, qkv), eager)
    assert torch_npu.atb_table is None


def test_ascend_leaves_too_many_heads_to_torch(torch_npu, monkeypatch):
    monkeypatch.setenv("STANDIN_NPU_CHIP", "310P")
    backend, wide = AscendKernel(), torch.ones(1, 128 * 128).half()
    assert backend.check(CPU, COMMON)
    with count_ops() as ops:
        backend.rotate(wide[:, :128], wide, wide, 128, True)
    assert ops["npu_apply_rotary_pos_emb"] == 0


def test_the_cpu_kernel_is_used_where_the_build_has_it():
    step, positions, qkv = common_step(VllmKernel())
    with count_ops() as ops:
        step(positions, qkv)
    assert ops["rotary_embedding"] == int(has_cpu_kernel())


class Faulty(VllmKernel):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.launches = fault, 0

    def covers(self, device, layout):
        return True

    def launch(self, table, query, key, head_size, neox):
        self.launches += 1
        return self.fault(*(rotate(table, each, head_size, neox) for each in (query, key)))


@pytest.mark.parametrize(
    "fault", [lambda q, k: (q, -k), lambda q, k: (q, k * torch.nan), lambda q, k: 1 / 0]
)
def test_a_wrong_kernel_is_dropped_with_one_warning_and_no_trace(capsys, fault):
    backend, random_state = Faulty(fault), torch.get_rng_state()
    step, positions, qkv = common_step(backend)
    right, _, _ = common_step(Faulty(lambda *results: results))
    for _ in range(2):
        torch.testing.assert_close(step(positions, qkv), right(positions, qkv))
    assert backend.launches == 1
    assert capsys.readouterr().err.count("not using Faulty") == 1
    assert torch.get_rng_state().equal(random_state)


def test_the_check_waits_until_a_capture_is_over():
    backend = Faulty(lambda *results: results)
    with mock.patch.object(backend, "is_capturing", return_value=True):
        assert not backend.check(CPU, COMMON)
        assert backend.launches == 0
    assert backend.check(CPU, COMMON)
