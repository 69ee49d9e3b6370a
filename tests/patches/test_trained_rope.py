"""An EAGLE3 or DFlash draft rotates as its trainer did, or `check` names the doubt."""

import json

import pytest

from rope_shim.checking.draft import trained_rope
from rope_shim.compat import features, speculation
from rope_shim.harness.switches import switched_off
from rope_shim.probing.fixtures import checkpoints, drafts
from tests.patches import draft_pairs
from tests.patches.checked import report
from tests.patches.conftest import requires

pytestmark = requires("mtp.trained-rope")
PLAIN = {"rope_type": "default", "rope_theta": 1e7}
YARN = {**PLAIN, "rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SHARE, SECTIONS = {"partial_rotary_factor": 0.25}, {"mrope_section": [3, 3, 2]}


def settings_of(document):
    config = vars(drafts.read_speculators(json.loads(json.dumps(document))))
    if features.config_has_rope_parameters():
        return config["rope_parameters"]
    beside = {key: config[key] for key in ("rope_theta", *SHARE) if key in config}
    return {"rope_type": "default", **(config["rope_scaling"] or {}), **beside}


@pytest.mark.parametrize(
    ("name", "given", "trained"),
    [
        ("Eagle3DraftModel", PLAIN, PLAIN),
        ("Eagle3DraftModel", YARN, YARN),
        ("Eagle3DraftModel", {**PLAIN, **SHARE, **SECTIONS}, PLAIN),
        ("Eagle3DraftModel", {**YARN, **SHARE, **SECTIONS}, {**YARN, **SHARE}),
        ("DFlashDraftModel", {**YARN, **SHARE}, YARN),
        ("Eagle3Speculator", {**PLAIN, **SHARE}, {**PLAIN, **SHARE}),  # converted, from anywhere
    ],
)
def test_only_what_the_trainer_ignored_is_left_out(name, given, trained):
    document = checkpoints.from_speculators("eagle3", given, architectures=[name])
    needs_sections = "mrope_section" in given and speculation.drafts_get_targets_axes()
    assert settings_of(document) == (given if needs_sections else trained)


def test_check_calls_a_copied_share_wrong_on_stock_alone():
    document = checkpoints.from_speculators("eagle3", {**PLAIN, **SHARE})
    assert not trained_rope.judge(document, drafts.read_speculators(document)).faults
    with switched_off("all"):
        assert trained_rope.judge(document, drafts.read_speculators(document)).faults


@pytest.mark.skipif(not features.get_rope_takes_rope_parameters(), reason="it lacks that draft")
def test_check_names_the_doubt_where_the_file_does_not_show_its_trainer(tmp_path):
    pair = draft_pairs.PAIRS["eagle3"]()
    pair.draft[0].update(SHARE)
    target, speculative = pair.save(tmp_path)
    found = report(target, "--speculative-config", speculative)
    assert found["patched"] == "unchecked"
    assert "partial_rotary_factor" in found["unchecked_because"][0]
