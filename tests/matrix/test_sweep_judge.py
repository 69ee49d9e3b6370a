import pytest

from tests.matrix import sweep_judge


def sweep(vllm, transformers="right"):
    return {"yarn": {"vllm": vllm, "transformers": transformers}}


@pytest.mark.parametrize("outcome", ["right", "deliberate: longrope-one-table"])
def test_a_cured_or_deliberate_mismatch_is_no_fault(outcome):
    assert not list(sweep_judge.faults(sweep("wrong: 0.9"), sweep(outcome)))


@pytest.mark.parametrize(
    ("stock", "patched", "fault"),
    [
        (sweep("wrong: 0.9"), sweep("wrong: 0.9"), "yarn is wrong"),
        (sweep("wrong: 0.9"), sweep("right", "wrong: magnitude"), "the reference differ"),
        (sweep("wrong: 0.9"), sweep("absent: yarn"), "not compared with vllm"),
        (sweep("wrong: 0.9"), sweep("right", "absent"), "not compared with transformers"),
        (sweep("right"), sweep("right"), "may be blind"),
    ],
)
def test_each_fault_is_found(stock, patched, fault):
    (found,) = sweep_judge.faults(stock, patched)
    assert fault in found
