"""The HPU back end, over whichever `habana_frameworks` is importable."""

from unittest import mock

import pytest
import torch
from habana_frameworks.torch.hpex import kernels
from hypothesis import given
from torch.fx.experimental.proxy_tensor import make_fx

from rope_shim.devices.hpu import HpuKernel
from rope_shim.patches import _fused
from rope_shim.rotary.rotate import rotate
from tests.devices import contract

CPU = torch.device("cpu")
LAYOUT = (torch.float32, 8, 8, True)


def spy(**behaviour):
    behaviour = behaviour or {"wraps": kernels.apply_rotary_pos_emb}
    return mock.patch.object(kernels, "apply_rotary_pos_emb", **behaviour)


@given(contract.sequences())
def test_the_whole_contract_runs_on_the_kernel(sequence):
    backend = HpuKernel()
    for call in sequence:
        rope = call.rope
        layout = (call.query.dtype, rope.head_size, len(rope.freqs) * 2, rope.is_neox_style)
        assert backend.check_ahead(CPU, layout)
        with spy() as kernel:
            call.check(lambda *inputs, rope=rope: _fused.forward(backend, rope, *inputs))
        assert kernel.called == bool(len(call.query))


def test_a_call_never_starts_the_check():
    table, query = torch.rand(2, 3, 8)
    with spy() as kernel:
        got, _ = HpuKernel().rotate(table, query, query, 8, True)
    assert not kernel.called
    assert got.equal(rotate(table, query, 8, True))


@pytest.mark.parametrize("fault", [lambda p, *_: p, RuntimeError("no float16")])
def test_a_faulty_kernel_is_dropped_with_one_warning(fault, capsys):
    backend = HpuKernel()
    with spy(side_effect=fault):
        assert not backend.check_ahead(CPU, LAYOUT)
        assert not backend.check_ahead(CPU, LAYOUT)
    assert capsys.readouterr().err.count("not using HpuKernel") == 1


def test_a_replayed_capture_follows_new_positions_and_padding():
    """Like an HPU graph, `make_fx` runs Python once, and refuses to read a value."""
    from rope_shim.patches.gaudi import _backend

    cache, query = torch.rand(16, 8), torch.rand(2, 3, 16)
    rope = mock.Mock(["head_size"], head_size=8, is_neox_style=True, cos_sin_cache=cache)
    _backend.prepare(rope)

    def step(positions, query):
        return _backend.on_backend(rope, positions, query)[0]

    graph = make_fx(step)(torch.zeros(2, 3, dtype=torch.long), query)
    positions = torch.tensor([[3, 4, 5], [9, -1, -1]])
    want = rotate(cache[[3, 4, 5, 9]], query.view(6, -1)[:4], 8, True)
    torch.testing.assert_close(graph(positions, query).view(6, -1)[:4], want)
