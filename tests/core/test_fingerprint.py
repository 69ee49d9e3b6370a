import shutil

import pytest

from tests.toy import wrapping

FINGERPRINT = """
    import optimum.toy.layers
    from rope_shim.bootstrap import ENGINE
    from rope_shim.core.fingerprint import fingerprint
    print(fingerprint(ENGINE.effective()))
"""


def test_it_follows_the_patches_and_their_code_but_not_the_spelling_of_settings(site):
    site.add_patch("site.a", wrapping("scale", "y"))
    site.add_patch("site.b", wrapping("scale", "y"))
    both = site.output(FINGERPRINT)
    assert site.output(FINGERPRINT, ROPE_SHIM_ENABLE="site.*", ROPE_SHIM_LOG="debug") == both
    only_b = site.output(FINGERPRINT, ROPE_SHIM_DISABLE="site.a")
    assert site.output(FINGERPRINT, ROPE_SHIM_DISABLE="site.*") == ""

    site.write("site.a.py", wrapping("scale", "y + 1"))
    assert len({both, only_b, site.output(FINGERPRINT)}) == 3
    site.write("site.a.py", "raise ValueError")
    assert site.output(FINGERPRINT) == only_b


@pytest.mark.parametrize(
    ("edited", "matters"),
    [
        ("cli/status.py", False),
        ("checking/config.py", False),
        ("probing/fixtures/ropes.py", False),
        ("patches/mtp/rot.py", False),
        ("patches/rope/yarn_gain.py", True),
        ("patches/rope/_ramp.py", True),
        ("rotary/scaling.py", True),
        ("compat/get_rope.py", True),
    ],
)
def test_it_covers_only_the_code_that_a_server_runs(site, edited, matters):
    copy = shutil.copytree(site.venv.site_packages / "rope_shim", site.folder / "rope_shim")
    code = """
        from rope_shim.core import fingerprint, manifest
        print(fingerprint.fingerprint([manifest.builtin()['rope.yarn-gain']]))
    """
    before = site.output(code)
    with (copy / edited).open("a") as file:
        file.write("# edited")
    assert (site.output(code) != before) == matters
