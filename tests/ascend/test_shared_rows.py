"""One table for each pass, on the real vllm-ascend's classes."""

import pytest
import torch

from rope_shim.harness import world
from rope_shim.harness.switches import switched
from rope_shim.probing import reference
from rope_shim.probing.fixtures import ascend
from rope_shim.probing.fixtures.op_count import count_ops

FREQS = reference.frequencies(128, 1e4)
LAUNCH_ALONE = {"npu_apply_rotary_pos_emb": 1}


@pytest.fixture(autouse=True)
def diverting_everything():
    import vllm.config  # noqa: F401

    with switched(ROPE_SHIM_ENABLE="ascend.all-rotary"):
        yield


def build():
    return ascend.plain_class()(128, 128, 64, 1e4, True, torch.float16)


def layer(rope, positions):
    """Checks the result, and gives the ops that it took."""
    query = world.noise(len(positions), 256).half()
    call = query.clone(), query.clone()
    with count_ops() as ops:
        got, _ = rope(positions, *call)
    assert reference.relative_error(got, reference.rotate(query, positions, FREQS, 128)) < 2e-3
    return ops


def test_after_the_first_layer_of_a_pass_a_call_is_one_launch():
    with ascend.fresh_worker():
        rope, positions = build(), torch.arange(5)
        assert layer(rope, positions) != LAUNCH_ALONE
        assert layer(rope, positions) == LAUNCH_ALONE


def test_rows_do_not_outlive_their_pass():
    with ascend.fresh_worker(), torch.inference_mode():
        rope, positions = build(), torch.arange(5)
        for _ in range(2):
            with ascend.forward_pass():
                layer(rope, positions.add_(7))


def test_other_positions_in_the_same_pass_get_their_own_rows():
    with ascend.fresh_worker():
        rope, positions = build(), torch.arange(5)
        layer(rope, positions)
        layer(rope, positions + 3)
        layer(rope, positions)
        layer(rope, positions.add_(9))


def test_a_draft_that_moves_its_positions_unseen_gathers_every_time():
    with ascend.fresh_worker(speculating=True), torch.inference_mode():
        rope, positions = build(), torch.arange(5)
        for _ in range(3):
            layer(rope, positions.add_(1))


def test_a_capture_gathers_for_itself_so_that_its_replay_does(monkeypatch):
    from rope_shim.patches.ascend._diversion import IN_PLACE

    with ascend.fresh_worker():
        rope, positions = build(), torch.arange(5)
        layer(rope, positions)
        monkeypatch.setattr(IN_PLACE, "is_capturing", lambda device: True)
        assert layer(rope, positions) != LAUNCH_ALONE
        assert layer(rope, positions) == LAUNCH_ALONE
