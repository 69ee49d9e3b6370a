import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.rotary.runs import run_reaches


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6)), max_size=8))
def test_each_request_is_judged_by_its_own_last_position(requests):
    runs = [range(first, first + count) for first, count in requests]
    positions = torch.tensor([each for run in runs for each in run], dtype=torch.long)
    starts = torch.tensor([each == run[0] for run in runs for each in run], dtype=torch.bool)
    want = [run[-1] >= 8 for run in runs for _ in run]
    assert run_reaches(positions, starts, 8).tolist() == want


def test_a_gap_in_the_positions_parts_requests_without_any_mark():
    positions = torch.tensor([6, 7, 8, 7, 9, 0, 1])
    got = run_reaches(positions, torch.zeros(7, dtype=torch.bool), 8)
    assert got.tolist() == [True, True, True, False, True, False, False]
