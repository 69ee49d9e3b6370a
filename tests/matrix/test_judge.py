import dataclasses

import pytest
from packaging.specifiers import SpecifierSet

from rope_shim.core import manifest
from tests.matrix import judge, rows, run, trial

RAMP = manifest.builtin()["mrope.yarn-ramp"]
PATCHES = {RAMP.id: RAMP}


def observation(outcome, state, cache_keys="aa"):
    return {
        "findings": {RAMP.id: {"outcome": outcome}},
        "states": {RAMP.id: [state, ""]},
        "problems": [],
        "controls": {"default": "0"},
        "sweep": {
            "yarn": {"vllm": "wrong" if state == "off" else "right", "transformers": "right"}
        },
        "cache_keys": list(cache_keys),
        "plumbing": {
            "forwarded": ["ROPE_SHIM_DISABLE", "ROPE_SHIM_ENABLE"],
            "driver": 1,
            "worker": 1,
        },
    }


@pytest.fixture
def seen():
    return {
        "stock": observation("wrong", "off"),
        "all": observation("right", "applied", "ab"),
        f"only {RAMP.id}": observation("right", "applied"),
        f"all but {RAMP.id}": observation("wrong", "off"),
    }


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("stock", observation("right", "off"), "expected wrong"),
        ("stock", observation("crashed", "off"), "expected wrong"),
        ("stock", {"cache_keys": ["a", "b"]}, "though no patch is on"),
        ("all", observation("wrong", "applied", "ab"), "expected right"),
        ("all", {"controls": {"default": "1"}}, "no patch claims"),
        ("all", {"cache_keys": ["a", "a"]}, "ignores the patches"),
        (f"only {RAMP.id}", observation("right", "failed"), "expected applied"),
        (f"all but {RAMP.id}", observation("right", "off"), "expected wrong"),
    ],
)
def test_each_kind_of_disagreement_is_a_fault(seen, name, change, fault):
    assert judge.faults(rows.Row("0.35.0"), PATCHES, seen) == []
    seen[name].update(change)
    (found,) = judge.faults(rows.Row("0.35.0"), PATCHES, seen)
    assert fault in found


def test_a_defect_outside_the_range_is_a_fault(seen):
    assert "expected right or absent" in judge.faults(rows.Row("0.10.2"), PATCHES, seen)[0]


def test_rows_cover_every_minor_and_both_sides_of_an_edge():
    narrow = dataclasses.replace(RAMP, requires={"vllm": SpecifierSet(">=0.8.2,<0.20.1")})
    releases = rows.vllm_releases([narrow])
    assert {"0.8.1", "0.8.2", "0.20.0", "0.20.1"} <= set(releases)
    assert {int(release.split(".")[1]) for release in releases} == set(range(6, 36))


def test_an_environment_that_cannot_be_built_is_red(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "RESULTS", tmp_path)
    monkeypatch.setenv("UV_OFFLINE", "1")
    row = rows.Row("0.0.0")
    assert "non-zero exit status" in run.run_row(row)[0]
    assert run.green_result(row) is None


@pytest.mark.parametrize(
    ("before", "verdict", "advice"),
    [
        ("wrong", "fixed", "widen"),
        ("right", "not needed", "needless"),
        ("wrong", "crashed", "rework"),
    ],
)
def test_the_advice_for_a_new_release(before, verdict, advice):
    result = {"before": {"outcome": before}, "after": {"detail": "why"}, "verdict": verdict}
    assert trial.advice(RAMP, "0.99.0", result).startswith(advice)
