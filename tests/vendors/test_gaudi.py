"""Runs on whichever line is importable: official vLLM, Habana's fork, vllm-gaudi, or a stand-in."""

import inspect
import math
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from habana_frameworks.torch.hpex import kernels
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pad

from rope_shim.bootstrap import ENGINE
from rope_shim.compat.gaudi import PLUGIN
from rope_shim.compat.get_rope import private_cache
from rope_shim.core import manifest
from rope_shim.core.errors import ShimError
from rope_shim.core.packages import locate
from rope_shim.harness import world
from rope_shim.harness.models import get_rope
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched
from rope_shim.patches import _fused
from rope_shim.probing import reference
from rope_shim.probing.finding import run_probe
from rope_shim.probing.fixtures import gaudi
from tests.vendors.states import needs

HEAD = gaudi.HEAD_SIZE
YARN = {"factor": 4.0, "original_max_position_embeddings": 32}
FLAT = {"factor": 1.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Settings, frequencies and gain.
ROPES = {
    "default": ({}, gaudi.FREQS, 1.0),
    "partial": ({"partial_rotary_factor": 0.5}, reference.frequencies(HEAD // 2, 10000), 1.0),
    "linear": (gaudi.LINEAR, gaudi.FREQS / 2, 1.0),
    "llama3": ({"rope_type": "llama3", **YARN, **FLAT}, gaudi.FREQS, 1.0),
    "yarn": (
        {"rope_type": "yarn", **YARN},
        reference.yarn_frequencies(HEAD, 10000, 4, 32),
        reference.yarn_gain(4),
    ),
}
PATCHES = [each for each, patch in manifest.builtin().items() if "hpu" in patch.devices]


@pytest.fixture(autouse=True)
def config():
    with world.vllm_context("all") as config:
        gaudi.make_rope({})
        yield config


@pytest.fixture
def setting():
    with ExitStack() as stack:
        yield lambda name, value: stack.enter_context(switched(**{f"ROPE_SHIM_{name}": value}))


def prepare(rope, positions):
    """What the runner's adapter does before a pass."""
    if hasattr(rope, "prepare_cos_sin"):
        rope.prepare_cos_sin(positions)


@pytest.mark.parametrize("patch_id", PATCHES)
def test_a_patch_applies_exactly_where_its_defect_shows(patch_id, setting):
    import rope_shim

    patch = manifest.builtin()[patch_id]
    if not patch.default:
        setting("ENABLE", "gaudi.*")
    assert run_probe(patch).outcome in ("right", "absent"), run_probe(patch)
    state = next(each["state"] for each in rope_shim.status()["patches"] if each["id"] == patch_id)
    setting("DISABLE", patch_id)
    assert (run_probe(patch).outcome == "wrong") == (state == "applied")


def draft_loop_error(config):
    """The target's pass is prepared; then the draft, which shares its rope, takes three steps."""
    ask = {"neox": True, "dtype": torch.float32}
    with private_cache():
        target = get_rope(HEAD, gaudi.LENGTH, {}, **ask)
        with replaced(config, "speculative_config", object()):
            draft = get_rope(HEAD, gaudi.LENGTH, {}, **ask)
    assert draft is target
    errors = []
    for start in (10, 14):
        positions = torch.tensor([[start], [start + 30]])
        prepare(target, positions)
        errors.append(gaudi.error(target, positions))
        for _ in range(3):
            positions += 1  # in place, as drafters do
            errors.append(gaudi.error(draft, positions))
    return max(errors)


def test_a_draft_loop_on_a_shared_rope(config, setting):
    needs("gaudi.fresh-cos-sin")
    assert draft_loop_error(config) < 1e-5
    setting("DISABLE", "all")
    assert draft_loop_error(config) > 0.1


@pytest.mark.parametrize("value", ["1", "True"])
def test_the_recompute_switch_is_honoured(value, monkeypatch):
    monkeypatch.setenv("VLLM_COS_SIN_RECOMPUTE", value)
    rope, positions = gaudi.make_rope({}), world.spread_positions(100, 2, 3)
    prepare(rope, positions[:, :1])
    assert gaudi.error(rope, positions) < 1e-5


def test_a_plain_model_still_gathers_once_a_pass():
    needs("gaudi.fresh-cos-sin")
    rope, positions = gaudi.make_rope({}), world.spread_positions(100, 2, 3)
    prepare(rope, positions)
    prepared = rope.cos
    assert gaudi.error(rope, positions) < 1e-5
    assert rope.cos is prepared


def test_offsets_do_not_leak_into_the_next_layer():
    rope, positions = gaudi.make_rope({}), world.spread_positions(100, 2, 3)
    prepare(rope, positions)
    assert gaudi.error(rope, positions, offsets=positions % 5) < 1e-5
    assert gaudi.error(rope, positions) < 1e-5


@pytest.mark.parametrize("opt_in", [False, True])
@pytest.mark.parametrize("neox", [True, False])
@pytest.mark.parametrize("name", ROPES)
def test_every_form_of_call_on_a_rope_that_nobody_prepares(name, neox, opt_in, setting):
    if opt_in:
        setting("ENABLE", "gaudi.all-rotary")
    parameters, freqs, gain = ROPES[name]
    rope = gaudi.make_rope(parameters, neox=neox)
    batch = world.spread_positions(100, 2, 3)
    calls = [
        (batch, None, None),
        (batch + 1, None, None),
        (batch.flatten(), None, None),
        (batch, batch % 5, batch % 5),
        (batch, batch.flatten() % 5, batch % 5),
        (batch, torch.tensor([[1], [4]]), torch.tensor([[1], [4]])),
        (batch.flatten(), batch.flatten() % 5, batch.flatten() % 5),
    ]
    for positions, offsets, shift in calls:
        query = world.noise(*positions.shape, 2 * HEAD)
        where = positions if shift is None else positions + shift
        want = reference.rotate(query, where, freqs, HEAD, gain=gain, neox=neox)
        for key in (query.clone(), None):
            got, got_key = rope(positions, query.clone(), key, offsets)
            assert reference.relative_error(got, want) < 1e-5
            assert got_key is None if key is None else got_key.equal(got)


@pytest.mark.skipif(not locate(PLUGIN), reason="only the plugin fuses DeepSeek's rope")
def test_deepseek_takes_flat_positions_and_no_key():
    rope = gaudi.make_rope({"rope_type": "deepseek_yarn", **YARN}, neox=False)
    positions, query = world.spread_positions(100, 6), world.noise(6, 2, HEAD)
    _, freqs, gain = ROPES["yarn"]
    want = reference.rotate(query, positions, freqs, HEAD, gain=gain, neox=False)
    assert reference.relative_error(rope(positions, query, None)[0], want) < 1e-5


@pytest.mark.parametrize("shape", [(3, 6), (3, 6, 1)])
def test_interleaved_mrope_stays_on_the_fused_kernel(shape):
    needs("gaudi.mrope-interleaved")
    rope = gaudi.make_rope({"mrope_section": [6, 5, 5], "mrope_interleaved": True})
    positions, query = world.spread_positions(100, 3, 6), world.noise(6, 1, 2 * HEAD)
    axes = reference.frequency_axes([6, 5, 5], interleaved=True)
    want = reference.rotate(query, positions, gaudi.FREQS, HEAD, axes=axes)
    with mock.patch.object(kernels, "apply_rotary_pos_emb", wraps=kernels.apply_rotary_pos_emb):
        got, _ = rope(positions.view(shape), query, query)
        assert kernels.apply_rotary_pos_emb.called
    assert reference.relative_error(got, want) < 1e-5


@pytest.mark.parametrize(("served", "neighbour"), [(32, 3), (128, 90)])
def test_longrope_keeps_the_short_table_for_a_short_padded_request(config, served, neighbour):
    factors = {"short_factor": [2.0] * (HEAD // 2), "long_factor": [9.0] * (HEAD // 2)}
    parameters = {"rope_type": "longrope", "original_max_position_embeddings": 32, **factors}
    with replaced(config, "model_config", SimpleNamespace(max_model_len=served)):
        rope = gaudi.make_rope(parameters)
    if getattr(rope, "use_long_rope", False):
        pytest.skip("this release gives every request the long table")
    pad = 0 if hasattr(rope, "forward_hpu") else -1
    positions = torch.tensor([[neighbour, neighbour + 1, neighbour + 2], [9, pad, pad]])
    query, gain = world.noise(2, 3, HEAD), math.sqrt(1 + math.log(4) / math.log(32))
    want = reference.rotate(query, positions, gaudi.FREQS / 2, HEAD, gain=gain)
    prepare(rope, positions)
    got, _ = rope(positions, query, query)
    assert reference.relative_error(got[1, 0], want[1, 0]) < 1e-5


@pytest.mark.parametrize("opt_in", [False, True])
def test_compiled_drafting_gives_the_eager_values(opt_in, config, setting):
    if opt_in:
        setting("ENABLE", "gaudi.all-rotary")
    with replaced(config, "speculative_config", object()):
        rope = gaudi.make_rope({})
    positions = world.spread_positions(100, 2, 3)
    prepare(rope, positions)
    torch.compiler.reset()
    compiled = torch.compile(rope, backend="aot_eager", fullgraph=True)
    assert max(gaudi.error(compiled, positions + step) for step in range(3)) < 1e-5


def test_the_worker_keeps_its_signature():
    needs("gaudi.runner-wrapper")
    from vllm.worker.hpu_worker import HPUWorker

    needs("gaudi.runner-wrapper")
    stock = inspect.unwrap(HPUWorker.__init__)
    assert stock is not HPUWorker.__init__
    assert inspect.signature(HPUWorker.__init__) == inspect.signature(stock)


@pytest.mark.parametrize("uses_mrope", [True, False])
def test_only_an_mrope_model_is_refused(uses_mrope):
    needs("gaudi.mrope-refused")
    from vllm.worker import hpu_model_runner as module

    needs("gaudi.mrope-refused")
    config = SimpleNamespace(model_config=SimpleNamespace(model="org/vl", uses_mrope=uses_mrope))
    first_line = mock.patch.object(
        module.ModelRunnerBase, "__init__", side_effect=EOFError("built")
    )
    error, cause = (ShimError, "org/vl uses MRoPE") if uses_mrope else (EOFError, "built")
    with first_line, pytest.raises(error, match=cause):
        module.HPUModelRunner(config)


@pytest.mark.parametrize("applies", [True, False])
@pytest.mark.parametrize("patch_id", ["gaudi.position-shapes", "gaudi.optional-key"])
def test_a_guard_on_the_hot_path_acts_on_the_models_known_to_need_it(config, patch_id, applies):
    needs(patch_id)
    model = SimpleNamespace(runner_type="pooling" if applies else "generate")
    model.hf_config = SimpleNamespace(model_type="gemma4_mtp" if applies else "eagle")
    ENGINE.acts.start_model()
    drafting = replaced(config, "speculative_config", SimpleNamespace(draft_model_config=model))
    with drafting, replaced(config, "model_config", model):
        gaudi.make_rope({})
    assert bool(ENGINE.acts.of(patch_id)) == applies


def test_the_back_end_gathers_once_a_pass(setting):
    setting("ENABLE", "gaudi.all-rotary")
    rope, positions = gaudi.make_rope({}), world.spread_positions(100, 2, 3)
    with mock.patch.object(_fused, "table_for", wraps=_fused.table_for) as gather:
        for _ in range(2):
            with world.forward_pass():
                assert max(gaudi.error(rope, positions) for _ in range(3)) < 1e-5
            positions += 1
    assert gather.call_count == 2


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 9), st.integers(1, 5)), min_size=1),
    st.booleans(),
)
def test_a_prefill_has_each_requests_positions_wherever_it_resumes(chunks, merged):
    runner_class = pytest.importorskip("vllm_gaudi.v1.worker.hpu_model_runner").HPUModelRunner
    whole = torch.arange(20).expand(3, -1) - 2  # what follows a prompt, with an offset of -2
    requests, pieces = {}, []
    for number, (prompt, start, count) in enumerate(chunks):
        known = torch.arange(3 * prompt).view(3, prompt) + 100 * number
        requests[str(number)] = SimpleNamespace(mrope_positions=known, mrope_position_delta=-2)
        pieces.append(torch.cat((known, whole[:, prompt:]), 1)[:, start : start + count])
    if merged:
        pieces = [torch.cat(pieces, 1)]
    length = max(each.shape[1] for each in pieces) + 1
    want = torch.cat([pad(each, (0, length - each.shape[1]), value=-1) for each in pieces], 1)
    _, starts, counts = zip(*chunks)
    got = runner_class._align_and_pad_mrope_positions(
        SimpleNamespace(requests=requests), [*requests], starts, counts, (len(pieces), length), -1
    )
    assert got.tolist() == want.tolist()
