import json

import pytest

from tests.toy import wrapping

SCALE = "from optimum.toy.layers import scale; print(scale(5))"
FIX = "import maths\n" + wrapping("scale", "maths.gain() * y")
MATHS = "def gain():\n    from constants import GAIN\n    return GAIN\n"


def fingerprint(site):
    return json.loads(site.cli("status", "--json").stdout)["fingerprint"]


@pytest.fixture
def apart(site):
    """A private patch in a folder that is not on Python's path."""
    site.add_patch("site.gain", "")
    site.config.write_text(site.config.read_text().replace("site.gain.py", "ours/fix.py"))
    for name, text in {"fix": FIX, "maths": MATHS, "constants": "GAIN = 2", "other": ""}.items():
        site.write(f"ours/{name}.py", text)
    return site


def test_it_imports_the_modules_beside_it_and_the_host_sees_no_others(apart):
    code = f"{SCALE}; import importlib.util as u; print(u.find_spec('other'))"
    assert apart.output(code, ROPE_SHIM_STRICT=1).split() == ["10", "None"]


def test_an_installed_module_is_not_hidden(apart):
    apart.write("constants.py", "GAIN = 7")
    assert apart.output(SCALE) == "35"


@pytest.mark.parametrize(("name", "counts"), [("constants", True), ("other", False)])
def test_the_fingerprint_follows_what_it_imports(apart, name, counts):
    before = fingerprint(apart)
    apart.write(f"ours/{name}.py", "GAIN = 3")
    assert (fingerprint(apart) != before) == counts


def test_a_package_counts_whole(apart):
    apart.config.write_text(apart.config.read_text().replace("ours/fix.py", "ours.fix"))
    apart.write("ours/__init__.py", "")
    before = fingerprint(apart)
    apart.write("ours/maths.py", "")
    assert fingerprint(apart) != before


def test_a_neighbour_that_does_not_parse_fails_only_that_patch(apart):
    apart.write("ours/maths.py", "def (")
    assert fingerprint(apart)
    assert apart.output(f"{SCALE}; print(states()['site.gain'])").split() == ["5", "failed"]


def test_two_neighbours_of_one_name_are_not_confused(apart):
    apart.add_patch("site.other", "")
    apart.config.write_text(apart.config.read_text().replace("site.other.py", "theirs/fix.py"))
    apart.write("theirs/fix.py", FIX)
    apart.write("theirs/maths.py", "gain = lambda: 3")
    process = apart.run(SCALE)
    assert process.stdout.strip() == "10"
    assert "so rename one" in process.stderr
