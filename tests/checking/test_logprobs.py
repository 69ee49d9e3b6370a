"""What `check --engine` makes of its figures."""

import json
import math
import socket
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.checking import plot
from rope_shim.checking.logprobs import limits, merging, runner
from rope_shim.checking.logprobs.plan import prompt
from rope_shim.harness import process

seeds, sizes = st.integers(0, 999), st.floats(1e-4, 0.3)
lengths = st.integers(32, 600)


def rows(seed, length, size, extra=lambda position: 0):
    """Both sides round alike, and independently."""
    luck = Random(seed)

    def noise():
        return size * sum(abs(luck.gauss(0, 1)) for _ in range(6)) / 6

    return [limits.Row(n, noise() + extra(n), noise(), 20 * size) for n in range(length)]


def judge(found):
    return limits.judge([found], max(row.noise for row in found))


@given(seeds, lengths, sizes)
def test_noise_like_the_references_passes(seed, length, size):
    found = judge(rows(seed, length, size))
    assert found.first_wrong is None
    assert found.error < found.limit
    assert found.could_fail


@given(seeds, lengths, sizes, st.floats(0, 0.5))
def test_a_fault_is_found_from_where_it_starts(seed, length, size, share):
    start = int(length * share)
    found = judge(rows(seed, length, size, lambda n: 8 * size * (n >= start)))
    assert start - 32 < found.first_wrong <= start


@given(seeds, lengths, sizes, st.sampled_from([math.nan, math.inf, 5.0]))
def test_one_bad_position_is_enough(seed, length, size, error):
    found = judge(rows(seed, length, size, lambda n: error if n == length - 1 else 0))
    assert length - 64 < found.first_wrong < length
    json.dumps(vars(found), allow_nan=False)


def test_a_run_whose_planted_fault_is_lost_in_the_noise_could_not_fail():
    found = [row._replace(planted=3 * row.noise) for row in rows(0, 100, 0.01)]
    assert not judge(found).could_fail


def test_a_shorter_prompt_is_a_prefix():
    assert prompt(300)[:200] == prompt(200) != prompt(200, seed=1)


RIGHT = {"error": 0.01, "limit": 0.03, "planted": 0.4, "first_wrong": None, "curve": [[31, 0.01]]}
WRONG = {**RIGHT, "error": 0.5, "first_wrong": 1024}
TEXT_STEPS = ("decode", "cache hit", "long prompt", "batch")


def report_after(tmp_path, outcomes, dies_at=None):
    def events(module, request, variables, timeout):
        if module.endswith("comparison"):
            for side, served in request["sides"].items():
                own = outcomes if side == "stock" else {}
                yield {"side": side, "outcomes": {s: own.get(s, RIGHT) for s in served["answers"]}}
            return
        yield {"started": {"dtype": "bfloat16"}}
        for step in TEXT_STEPS:
            yield {"progress": step}
            if step == dies_at:
                raise process.Died("the process was killed")
            yield {"answers": [{}]}
        yield {"acted": ["rope.cpu-kernel"]}

    plan = {"folder": str(tmp_path / "served"), "tokens": 2000, "media": []}
    plan.update(meant={}, options={}, switch=0, left_out=[])
    engine = runner.Run(plan, [], 1, lambda step: None, events).report()
    lists = {key: [] for key in ("patches", "unchecked_because", "not_checked", "ropes")}
    without = {"stock": "right", "patched": "right", "faults": {"stock": [], "patched": []}}
    return merging.merged({**without, **lists}, engine)


def test_the_first_step_that_fails_is_named_and_counts_in_the_verdict(tmp_path):
    report = report_after(tmp_path, {"batch": WRONG, "decode": WRONG})
    assert (report["stock"], report["patched"]) == ("wrong", "right")
    (fault,) = report["faults"]["stock"]
    assert "at 'decode', from position 1,024" in fault["detail"]
    assert report["patches"] == ["rope.cpu-kernel"]
    plot.draw(report, "title", tmp_path / "errors.svg")
    assert "stock vLLM, decode: wrong" in (tmp_path / "errors.svg").read_text()


def test_steps_that_never_ran_rule_out_right(tmp_path):
    report = report_after(tmp_path, {}, dies_at="long prompt")
    assert report["patched"] == "unchecked"
    assert [each.partition(":")[0] for each in report["unchecked_because"]] == [
        "the engine (long prompt)",
        "the engine (batch)",
    ]


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("/home/ann lee/my model", "my model"),
        ("no file '/opt/venv/lib/x.so' here", "no file 'x.so' here"),
        ("cannot reach tcp://10.0.0.5:29500 now", "cannot reach (an address) now"),
        ("refused by 10.0.0.5:29500", "refused by (an address)"),
        (
            "no route to [node7]:80 or node7.corp.example",
            "no route to [(this host)]:80 or (this host)",
        ),
        ("the process on node7 died", "the process on (this host) died"),
        (
            "docs/differences.md, 1/2 and Qwen/Qwen3-8B",
            "docs/differences.md, 1/2 and Qwen/Qwen3-8B",
        ),
    ],
)
def test_the_report_names_no_path_or_host(text, sent, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node7")
    assert merging.anonymous({"a": [text, 3]}, "/home/ann lee/my model") == {"a": [sent, 3]}


def test_a_host_called_like_a_verdict_leaves_the_verdict(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "right")
    assert merging.anonymous({"stock": "right"}, "m") == {"stock": "right"}
