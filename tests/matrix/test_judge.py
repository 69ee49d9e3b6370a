import dataclasses

import pytest
import tomllib
from packaging.specifiers import SpecifierSet

from rope_shim.core import manifest
from tests.matrix import digests, judge, new_release, rows, run

RAMP = manifest.builtin()["mrope.yarn-ramp"]
PATCHES = {RAMP.id: RAMP}


def observation(outcome, state, cache_keys="aa"):
    return {
        "findings": {RAMP.id: {"outcome": outcome}},
        "states": {RAMP.id: [state, ""]},
        "problems": [],
        "probe_code": [],
        "acted": [RAMP.id],
        "acted_on_controls": [],
        "controls": {"default": "0"},
        "sweep": {
            "yarn": {"vllm": "wrong" if state == "off" else "right", "transformers": "right"}
        },
        "cache_keys": list(cache_keys),
        "plumbing": {
            "failed": [],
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
        f"idle {RAMP.id}": observation("wrong", "applied"),
    }


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("stock", observation("right", "off"), "expected wrong"),
        ("stock", observation("crashed", "off"), "expected wrong"),
        ("stock", {"cache_keys": ["a", "b"]}, "though no patch is on"),
        ("all", observation("wrong", "applied", "ab"), "expected right"),
        ("all", {"controls": {"default": "1"}}, "no patch claims"),
        ("all", {"probe_code": ["rope_shim.probing.reference"]}, "a server loads"),
        ("all", {"acted_on_controls": [RAMP.id]}, "says that it acted"),
        (f"only {RAMP.id}", {"acted": []}, "did not record that it acted"),
        ("all", {"cache_keys": ["a", "a"]}, "ignores the patches"),
        (f"only {RAMP.id}", observation("right", "failed"), "expected applied"),
        (f"all but {RAMP.id}", observation("right", "off"), "expected wrong"),
        (f"idle {RAMP.id}", observation("right", "applied"), "did nothing"),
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
    newest = int(manifest.NEWEST["vllm"].split(".")[1])
    assert {int(release.split(".")[1]) for release in releases} == set(range(6, newest + 1))


def test_an_environment_that_cannot_be_built_is_red(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "RESULTS", tmp_path)
    monkeypatch.setenv("UV_OFFLINE", "1")
    row = rows.Row("0.0.0")
    assert "non-zero exit status" in run.run_row(row)[0]
    assert RAMP.id in run.stale_parts(row)


def test_a_new_release_ends_one_patchs_range_and_no_others():
    before = new_release.MANIFEST.read_text()
    after = new_release.with_range_ended(before, RAMP.id, "0.99.0", is_fixed=True)
    old, new = (tomllib.loads(each)["patches"] for each in (before, after))
    assert [each for each in old if old[each] != new[each]] == [RAMP.id]
    assert new[RAMP.id]["requires"] == {"vllm": ">=0.11.0,<0.99"}
    assert new[RAMP.id]["upstream"] == "fixed in 0.99.0"


def test_make_test_has_a_check_for_every_patch():
    proved = {each for name in rows.SLICE for each in rows.share_of(name)}
    assert proved | set(rows.BY_TEST) == set(manifest.builtin())


def test_the_edges_of_a_range_are_few_rows():
    narrow = dataclasses.replace(RAMP, requires={"vllm": SpecifierSet(">=0.12,<0.17")})
    assert [row.name for row in rows.edge_rows(narrow)] == ["0.11.2", "0.12.0", "0.16.0", "0.17.0"]
    usual = (patch for patch in manifest.builtin().values() if len(patch.hooks) < 20)
    assert max(len(rows.edge_rows(patch)) for patch in usual) <= 12


@pytest.mark.parametrize(
    ("edited", "release", "stale"),
    [
        ("cli/status.py", "0.35.0", set()),
        ("patches/rbln/static_table.py", "0.35.0", set()),
        ("patches/mrope/yarn_ramp.py", "0.35.0", {RAMP.id, digests.HOST}),
        ("patches/mrope/yarn_ramp.py", "0.9.2", {RAMP.id}),
        ("probing/fixtures/optimum_rbln.py", "0.35.0", set()),
        ("core/swaps.py", "0.35.0", None),
    ],
)
def test_an_edit_makes_stale_only_what_it_can_affect(monkeypatch, edited, release, stale):
    row, patches, content = rows.Row(release), manifest.builtin(), digests._content
    before = digests.of_row(row, patches)
    monkeypatch.setattr(digests, "_content", lambda f: content(f) + b"#" * f.match(edited))
    changed = {part for part, new in digests.of_row(row, patches).items() if new != before[part]}
    assert changed == (set(before) if stale is None else stale)


def test_one_stale_patch_is_tried_against_each_other_that_hooks_the_same_code():
    row, patches = rows.Row("0.35.0"), manifest.builtin()
    first, second = judge.plan_processes(row, patches, [RAMP.id])
    probes = {each["name"]: each["probes"] for each in first + second}
    without_it = probes.pop(f"all but {RAMP.id}")
    assert "rope.yarn-deepseek" in without_it
    assert "mtp.rot" not in without_it
    assert probes["all but mtp.rot"] == []
    for name in ("stock", "all", f"only {RAMP.id}", "all but rope.yarn-deepseek"):
        assert probes[name] == [RAMP.id]
