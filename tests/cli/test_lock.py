import json

import pytest
import tomllib
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.cli import lock
from tests.toy import wrapping

SCALE = "from optimum.toy.layers import scale; print(scale(5))"
DOUBLE, INCREMENT = wrapping("scale", "2 * y"), wrapping("scale", "y + 1")


@pytest.fixture
def locked(site):
    """A site with one opt-in, locked while a variable had it on."""
    site.add_patch("site.double", DOUBLE, default=False)
    process = site.cli("lock", ROPE_SHIM_ENABLE="site.double")
    assert process.returncode == 0, process.stderr
    site.config = site.write("lock.toml", process.stdout)
    return site


def status(site, **variables):
    process = site.cli("status", "--json", **variables)
    return process.returncode, json.loads(process.stdout)


def test_a_lock_keeps_what_was_on_and_holds_later_patches_off(locked):
    _, before = status(locked)
    locked.add_patch("site.later", INCREMENT)
    code, after = status(locked)
    assert (code, after["fingerprint"]) == (0, before["fingerprint"])
    assert len(after["fingerprint"]) == 16
    assert after["patches"][-1]["reason"] == "not in the lock in ROPE_SHIM_CONFIG"
    assert locked.output(SCALE, ROPE_SHIM_ENABLE="all", ROPE_SHIM_STRICT=1) == "10"
    assert locked.output(SCALE, ROPE_SHIM_ENABLE="site.later") == "11"


def test_a_locked_folder_can_be_moved(locked, tmp_path_factory):
    moved = tmp_path_factory.mktemp("moved")
    for name in ("lock.toml", "site.double.py"):
        (locked.folder / name).rename(moved / name)
    assert locked.output(SCALE, ROPE_SHIM_CONFIG=moved / "lock.toml", ROPE_SHIM_STRICT=1) == "10"


def test_a_lock_of_a_lock_is_the_same(locked):
    assert locked.cli("lock").stdout == locked.config.read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "pins site.double v1, and this install has v2"),
        ("[lock]", '[lock]\n"rope.gone" = 3', "pins rope.gone v3, and there is no such patch"),
        (">=1,<2", ">=2,<3", "does not apply: optimum.toy 1.5 is outside"),
    ],
)
def test_a_broken_pin_fails_status_warns_a_server_and_stops_a_strict_one(locked, old, new, cause):
    locked.config.write_text(locked.config.read_text().replace(old, new))
    code, report = status(locked)
    assert code == 1
    assert cause in report["problems"][0]
    served = locked.run(SCALE)
    assert (served.returncode, served.stderr.count(cause)) == (0, 1)
    refused = locked.run(SCALE, ROPE_SHIM_STRICT=1)
    assert (refused.returncode, refused.stdout) == (1, "")


@pytest.mark.parametrize("disabled", ["site.double", "all"])
def test_the_off_switch_beats_the_lock(locked, disabled):
    assert locked.output(SCALE, ROPE_SHIM_DISABLE=disabled, ROPE_SHIM_STRICT=1) == "5"


def test_bad_settings_make_no_lock(site):
    process = site.cli("lock", ROPE_SHIM_DISABLE="misspelt")
    assert (process.returncode, process.stdout) == (1, "")


def test_a_version_on_a_shipped_patch_loads_and_is_no_pin(site):
    site.write("vllm/__init__.py", "")
    site.write("vllm/model_executor/layers/rotary_embedding/mrope.py", "")
    site.write("vllm-0.dist-info/METADATA", "Name: vllm\nVersion: 0.35.0\n")
    relabelled = '[patches."mrope.yarn-ramp"]\nversion = 7\n'
    site.config.write_text('[lock]\n"mrope.yarn-ramp" = 1\n' + relabelled)
    process = site.cli("status")
    assert process.returncode == 0
    assert "is no pin" in process.stderr
    assert tomllib.loads(site.cli("lock").stdout)["lock"] == {"mrope.yarn-ramp": 1}
    site.config.write_text('[lock]\n"mrope.yarn-ramp" = 7\n' + relabelled)
    assert status(site)[0] == 1


TEXT = st.text()


@given(st.booleans() | st.integers(1, 99) | TEXT | st.lists(TEXT) | st.dictionaries(TEXT, TEXT))
def test_any_value_is_written_as_plain_toml_that_reads_back(value):
    written = lock.as_toml({"key": value})
    assert written.replace("\n", "").isprintable()
    assert tomllib.loads(written)["key"] == value
