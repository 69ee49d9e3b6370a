"""Real vllm-ascend over the stand-in: each fault unpatched and patched, and what is left alone."""

import os
from functools import partial
from unittest import mock

import pytest
import torch
import torch_npu

from rope_shim.compat.ascend import is_310p
from rope_shim.compat.features import rotary_module
from rope_shim.core.packages import find_package
from rope_shim.harness import models, world
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched
from rope_shim.patches import _shared_rows
from rope_shim.probing import reference
from rope_shim.probing.fixtures import ascend
from rope_shim.probing.fixtures.op_count import count_ops

RELEASE = find_package("vllm_ascend").release.minor
on_310p = pytest.mark.skipif(torch_npu.chip() != "310P", reason="another chip")


@pytest.fixture(autouse=True)
def new_process():
    import vllm.config  # noqa: F401

    torch_npu.atb_table = None


def is_right(run):
    torch_npu.atb_table = None
    return ascend.worst({"case": lambda: run() / 3}).outcome == "right"  # room for bfloat16


def diverted(run):
    with mock.patch.object(_shared_rows, "forward", wraps=_shared_rows.forward) as ours:
        assert is_right(run)
    return ours.called


def run_widths(head, width, *, neox=True, thetas=(10000,), yarn=False, **options):
    """The last of these ropes, after each of the others has run."""
    with ascend.fresh_worker() as ops:
        ascend.allocate_buffer(ops, width, torch.float16)
        build = partial(ascend.plain_class(), dtype=torch.float16)
        if yarn:
            stock = rotary_module().YaRNScalingRotaryEmbedding
            cls = getattr(ops, "AscendYaRNRotaryEmbedding", stock)
            build = partial(cls, scaling_factor=1, dtype=torch.float16)
        ropes = [build(head, width, 64, theta, neox) for theta in thetas]
        positions, query = torch.arange(3, 8), world.noise(5, 2 * head).half()
        ascend.prepare_plain(ropes[0], positions)
        for rope in ropes:
            got, _ = rope(positions, query.clone(), query.clone(), **options)
    neox = options.get("is_neox_style_override", neox)
    freqs = reference.frequencies(width, thetas[-1])
    where = positions + options.get("offsets", 0)
    return reference.relative_error(got, reference.rotate(query, where, freqs, head, neox=neox))


def run_without_mrope_module():
    with ascend.fresh_worker():
        stage = torch.nn.Identity()
        stage.__module__ = ascend.mrope_class().__module__
        ascend.prepare_mrope(stage, torch.zeros(3, 1, dtype=torch.long))
    return 0.0


plain, mrope = ascend.run_plain, ascend.run_mrope
# Each case, and the vllm-ascend minors that get it wrong.
ALL, HAS_310P_ROPE, HAS_310P_MROPE = range(99), range(15, 99), range(20, 99)
ON_FUSED_MROPE, HAS_BUFFER = {11, 13, *HAS_310P_MROPE}, range(13, 99)
FAULTS_310P = {
    "GPT-J": (partial(plain, neox=False), HAS_310P_ROPE),
    "GPT-J, partial": (partial(run_widths, 128, 64, neox=False), {11, *HAS_310P_ROPE}),
    "GPT-J by override": (
        partial(run_widths, 128, 128, is_neox_style_override=False),
        HAS_310P_ROPE,
    ),
    "second rope": (partial(plain, second=True), HAS_BUFFER),
    "second rope, drafting": (partial(plain, second=True, drafting=True), HAS_BUFFER),
    "second rope, other width": (partial(run_widths, 96, 96, thetas=(10000, 100)), ALL),
    "second YaRN rope": (partial(run_widths, 96, 96, thetas=(10000, 100), yarn=True), ALL),
    "stale draft": (partial(plain, drafting=True, moved=7), range(13, 23)),
    "no key": (partial(plain, with_key=False), ALL),
    "offsets": (partial(run_widths, 128, 128, offsets=torch.arange(5)), ALL),
    "vision model": (partial(plain, vision=True), HAS_310P_ROPE),
    "bfloat16": (partial(plain, dtype=torch.bfloat16), ALL),
    "no tokens": (partial(plain, tokens=0), ALL),
    "outgrown": (partial(plain, tokens=20), HAS_BUFFER),
    "MRoPE": (mrope, [11, 13]),
    "MRoPE, GPT-J": (partial(mrope, neox=False), ON_FUSED_MROPE),
    "MRoPE, second rope": (partial(mrope, second=True), ON_FUSED_MROPE),
    "MRoPE, stale draft": (partial(mrope, drafting=True, moved=7), ON_FUSED_MROPE),
    "MRoPE, no key": (partial(mrope, with_key=False), ALL),
    "MRoPE, bfloat16": (partial(mrope, dtype=torch.bfloat16), ON_FUSED_MROPE),
    "MRoPE, no tokens": (partial(mrope, tokens=0), ALL),
    "MRoPE, outgrown": (partial(mrope, tokens=20), ON_FUSED_MROPE),
    "MRoPE, no module": (run_without_mrope_module, HAS_310P_MROPE),
}

# The same cases on the 910B, with no Triton. Any that is not named here is right there.
FAULTS_910B = {
    "GPT-J, partial": [9, 11],
    **dict.fromkeys(["second rope", "second rope, drafting"], {*range(35)} - {11}),
    **dict.fromkeys(["second rope, other width", "second YaRN rope", "no key"], range(35)),
    "stale draft": [13],
    "offsets": ALL,
    "no tokens": ALL,
    "outgrown": HAS_BUFFER,
    "MRoPE, GPT-J": range(35),
    "MRoPE, no key": range(35),
}


@pytest.mark.parametrize("name", FAULTS_310P)
def test_a_fault_shows_unpatched_and_is_gone_patched(name):
    run, affected = FAULTS_310P[name]
    if not is_310p():
        if name == "MRoPE, no tokens" or (name == "MRoPE, no key" and RELEASE >= 35):
            pytest.skip("vLLM's own MRoPE refuses this too")
        affected = FAULTS_910B.get(name, ())
        if os.environ.get("STANDIN_NPU_TRITON") and name.startswith("second rope"):
            affected = affected if "width" in name else ()  # its kernel is given each table
    with switched(ROPE_SHIM_DISABLE="ascend.*"):
        try:
            right = is_right(run)
        except StopIteration:
            right = False
    assert right == (RELEASE not in affected)
    assert is_right(run)


def test_what_the_vendor_gets_right_stays_with_the_vendor():
    assert not diverted(plain)
    assert diverted(mrope) == (is_310p() and RELEASE < 20)
    if is_310p():
        assert not diverted(partial(run_widths, 96, 96, neox=False))
        assert diverted(partial(plain, drafting=True)) == (13 <= RELEASE < 23)


@pytest.mark.parametrize("neox", [True, False])
@pytest.mark.parametrize("run", [plain, mrope])
def test_the_opt_in_takes_everything_in_one_launch_and_spares_the_op_that_remembers(run, neox):
    run = partial(run, neox=neox)
    with switched(ROPE_SHIM_ENABLE="ascend.all-rotary"):
        assert diverted(run)
        with count_ops() as ops, mock.patch("torch_npu.npu_mrope", wraps=torch_npu.npu_mrope) as op:
            run()
    assert ops["npu_apply_rotary_pos_emb"] + op.call_count == 1
    assert torch_npu.atb_table is None


@pytest.mark.parametrize("neox", [True, False])
def test_a_draft_finds_the_result_in_its_inputs(neox):
    with switched(ROPE_SHIM_ENABLE="ascend.all-rotary"), ascend.fresh_worker(speculating=True):
        rope = ascend.plain_class()(128, 128, 64, 1e4, neox, torch.float16)
        positions, query = torch.arange(5), world.noise(5, 256).half()
        due = reference.rotate(query, positions, reference.frequencies(128, 1e4), 128, neox=neox)
        given = query.clone(), query.clone()
        rope(positions, *given)
    assert max(reference.relative_error(each, due) for each in given) < 2e-3


@on_310p
@pytest.mark.parametrize("neox", [True, False])
@pytest.mark.parametrize("kind", ["plain", "mrope"])
def test_compiled_agrees_with_eager(kind, neox):
    with ascend.fresh_worker() as ops:
        ascend.allocate_buffer(ops, 128, torch.float16)
        if kind == "plain":
            rope = ascend.plain_class()(128, 128, 64, 1e4, neox, torch.float16)
            positions, prepare = torch.arange(5), partial(ascend.prepare_plain, rope)
        else:
            rope = ascend.mrope_class()(128, 128, 64, 1e4, neox, torch.float16, ascend.SECTIONS)
            positions, prepare = torch.arange(15).view(3, 5), partial(ascend.prepare_mrope, rope)
        torch.compiler.reset()
        compiled, query = (
            torch.compile(rope, fullgraph=True, backend="eager"),
            world.noise(5, 128).half(),
        )
        for _ in range(2):
            prepare(positions.add_(3))
            torch.testing.assert_close(
                *(each(positions, query + 0, query + 0) for each in (compiled, rope))
            )


@pytest.mark.skipif(RELEASE < 11, reason="it has no YaRN class")
@pytest.mark.parametrize("gain", [{"attention_factor": 0.9}, {"mscale": 1, "mscale_all_dim": 1}])
def test_the_vendors_yarn_class_takes_what_the_yarn_patches_pass_on(gain):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, **gain}
    with ascend.fresh_worker() as ops:
        name, vendors = "YaRNScalingRotaryEmbedding", ops.AscendYaRNRotaryEmbedding
        with replaced(rotary_module(), name, vendors):
            rope = models.make_rope(128, 64, yarn)
    assert type(rope) is vendors
    assert float(rope.cos_sin_cache[0, 0]) == pytest.approx(gain.get("attention_factor", 1))


@on_310p
def test_a_graph_with_a_dynamic_batch_gathers_for_positions_that_were_not_prepared():
    with ascend.fresh_worker() as ops:
        ascend.allocate_buffer(ops, 128, torch.float16)
        rope = ascend.plain_class()(128, 128, 64, 1e4, True, torch.float16)
        torch.compiler.reset()
        compiled = torch.compile(rope, fullgraph=True, backend="eager")
        ascend.prepare_plain(rope, torch.arange(5))
        positions, query = torch.arange(5) + 9, world.noise(5, 128).half()
        inputs = positions, query.clone(), query.clone()
        for each in inputs:
            torch._dynamo.mark_dynamic(each, 0)
        got, _ = compiled(*inputs)
    want = reference.rotate(query, positions, reference.frequencies(128, 1e4), 128)
    assert reference.relative_error(got, want) < 2e-3
