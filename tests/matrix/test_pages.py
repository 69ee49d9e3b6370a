import pytest

from rope_shim.core import manifest
from tests.engine import cures
from tests.matrix import pages, record, rows

PATCHES = manifest.builtin()


@pytest.mark.parametrize("path", pages.generated(), ids=lambda path: path.name)
def test_a_generated_file_is_up_to_date(path):
    assert path.read_text() == pages.generated()[path], "run `make docs`"


@pytest.mark.parametrize("patch", PATCHES.values(), ids=lambda patch: patch.id)
def test_the_record_agrees_with_the_range_and_covers_its_edges(patch):
    facts = record.read().get(patch.id, {})
    ran = set().union(*(facts.get(each, ()) for each in record.OUTCOMES))
    declared = {row.name for row in rows.all_rows() if row.expects(patch)}
    advice = f"run `make patch ID={patch.id}`"
    assert facts.get("wrong", set()) == declared & ran, advice
    assert {row.name for row in rows.edge_rows(patch)} <= ran, advice


@pytest.mark.parametrize("patch", PATCHES.values(), ids=lambda patch: patch.id)
def test_the_evidence_is_a_test_that_fails_without_the_patch(patch):
    """`make engine` runs each named test with its patch off. The matrix does that for a probe."""
    if patch.test:
        assert patch.test.startswith("tests/engine/")
        return
    if patch.evidence == "none":  # only for a fault that needs hardware
        assert not any(row.expects(patch) for row in rows.all_rows())
        return
    failed_on = record.read()[patch.id].get("wrong", ())
    assert patch.evidence != "engine", "name the engine's test in `test`"
    assert failed_on, "its probe has never failed, so name another test in `test`"
    if patch.evidence == "library":
        assert not patch.devices or "cpu" in patch.devices


def test_a_patch_that_never_ran_is_not_shown_as_lacking_its_feature():
    patch = PATCHES["mrope.fused-gpu"]
    page = pages.compatibility({patch.id: patch}, rows.all_rows(), {patch.id: {}})
    shown, _, never = page.partition("## Never run")
    assert patch.id not in shown
    assert "(patches.md#mropefused-gpu) | cuda or rocm or xpu |" in never


def test_a_fix_that_an_engine_could_show_has_that_evidence_or_a_reason():
    reasons = {patch.id: cures.reason(patch) for patch in PATCHES.values()}
    assert [each for each, reason in reasons.items() if reason == ""] == []
    assert [each for each in cures.REASONS if not reasons[each]] == []
