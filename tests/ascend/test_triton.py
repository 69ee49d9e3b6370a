"""vllm-ascend's own Triton kernels, under the interpreter, over the shapes that models have."""

import os

import pytest
import torch

from rope_shim.harness import models, vendors, world
from rope_shim.probing import reference
from rope_shim.probing.fixtures import ascend
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

pytestmark = pytest.mark.skipif(not os.environ.get("STANDIN_NPU_TRITON"), reason="no Triton")
SHAPES = [(64, 64), (128, 128), (128, 64), (256, 64), (80, 80), (96, 96), (128, 96), (192, 192)]
SECTIONS = [(128, [16, 24, 24]), (128, [24, 20, 20]), (128, [8, 12, 12]), (256, [11, 11, 10])]
SECTIONS += [(96, [16, 16, 16]), (80, [8, 16, 16])]
each_pairing = pytest.mark.parametrize("neox", [True, False], ids=["halves", "neighbours"])


@each_pairing
@pytest.mark.parametrize(("head", "width"), SHAPES)
def test_plain(head, width, neox):
    assert ascend.run_plain(head=head, width=width, neox=neox, dtype=torch.bfloat16) < 0.02


@each_pairing
@pytest.mark.parametrize("interleaved", [True, False], ids=["interleaved", "in blocks"])
@pytest.mark.parametrize(("head", "sections"), SECTIONS, ids=str)
def test_mrope(head, sections, interleaved, neox):
    settings = {"mrope_section": sections, "mrope_interleaved": interleaved}
    settings["partial_rotary_factor"] = 2 * sum(sections) / head
    spec = Spec(head, 64, settings, neox=neox)
    with ascend.fresh_worker():
        vendors.register_ropes()
        rope = models.make_rope(head, 64, settings, neox=neox, dtype=torch.float16)
        positions, query = world.spread_positions(64, 3, 5), world.noise(5, 2 * head).half()
        turned = rope(positions, query.clone(), query.clone())
    assert type(rope) is ascend.mrope_class()
    due = scaling.rotate(spec, query, positions, 1)
    assert max(reference.relative_error(each, due) for each in turned) < 0.005


@each_pairing
@pytest.mark.parametrize(("head", "width"), SHAPES)
def test_the_sparse_indexers_kernel_for_one_tensor(head, width, neox):
    freqs, positions = reference.frequencies(width, 1e4), world.spread_positions(64, 5)
    angles, query = torch.outer(positions.double(), freqs), world.noise(5, 2, head)
    with ascend.fresh_worker():
        from vllm_ascend.ops.triton.rope import rope_forward_triton_siso as launch

        cos, sin = angles.cos().float(), angles.sin().float()
        turned = launch(query.clone(), cos, sin, rope_dim=width, is_neox_style=neox)
    due = reference.rotate(query.flatten(1), positions, freqs, head, neox=neox)
    assert reference.relative_error(turned.flatten(1), due) < 1e-5
