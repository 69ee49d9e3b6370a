import getpass
import json
import socket

import pytest

from rope_shim.cli.redact import redact
from tests.toy import wrapping


def probe(body="return Finding.measured(abs(scale(1) - 2))"):
    return (
        "\ndef probe():\n"
        "    import os, time\n"
        "    from optimum.toy.layers import scale\n"
        "    from rope_shim.probing import Finding\n"
        "    print('chatter on stdout', end='')\n"
        f"    {body}\n"
    )


def verify(site, *args, **variables):
    process = site.cli("verify", "--json", *args, **variables)
    return process.returncode, {each["id"]: each for each in json.loads(process.stdout)["patches"]}


@pytest.mark.parametrize(
    ("fix", "wanted", "verdict", "errors", "code"),
    [
        ("2 * y", 2, "fixed", (1, 0), 0),
        ("y", 1, "not needed", (0, 0), 0),
        ("y + 0.5", 2, "still wrong", (1, 0.5), 1),
        ("5 * y", 2, "made worse", (1, 3), 1),
        ("2 * y", 1, "made worse", (0, 1), 1),
    ],
)
def test_the_verdicts(site, fix, wanted, verdict, errors, code):
    measure = f"return Finding.measured(abs(scale(1) - {wanted}))"
    site.add_patch("site.fix", wrapping("scale", fix) + probe(measure))
    returned, results = verify(site, "site.fix")
    (result,) = results.values()
    assert (returned, result["verdict"]) == (code, verdict)
    assert (result["before"]["error"], result["after"]["error"]) == errors


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (None, "no probe"),
        ("from rope_shim.probing import NotApplicable as N; raise N('no such layer')", "untried"),
    ],
)
def test_a_patch_that_was_not_tried_is_not_called_needless(site, body, verdict):
    site.add_patch("site.fix", wrapping("scale", "2 * y") + (probe(body) if body else ""))
    code, results = verify(site)
    assert (code, results["site.fix"]["verdict"]) == (0, verdict)
    assert results["mrope.yarn-ramp"]["verdict"] == "untried"  # there is no vLLM here


def test_a_probe_that_crashes_or_hangs_does_not_stop_the_rest(site):
    troubles = {
        "raises": "1 / 0",
        "aborts": "os.abort()",
        "exits": "exit()",
        "hangs": "time.sleep(99)",
    }
    for name, body in troubles.items():
        site.add_patch(f"site.{name}", "def apply(target): pass" + probe(body))
    site.add_patch("site.fix", wrapping("scale", "2 * y") + probe())
    code, results = verify(site, "--timeout", "5")
    verdicts = [results[f"site.{name}"]["verdict"] for name in (*troubles, "fix")]
    assert (code, verdicts) == (1, ["crashed", "crashed", "crashed", "hung", "fixed"])
    assert "ZeroDivisionError" in results["site.raises"]["after"]["detail"]


def test_a_patch_that_stood_down_but_is_needed_comes_with_its_setting(site):
    site.set_version("3.0")
    site.add_patch("site.base", "def apply(target): pass")
    site.add_patch("site.fix", wrapping("scale", "2 * y") + probe(), needs=["site.base"])
    process = site.cli("verify", "site.fix")
    assert process.returncode == 1
    assert "To turn it on: ROPE_SHIM_ENABLE=site.base,site.fix" in process.stdout
    assert "[2/2] site.fix" in process.stderr
    assert verify(site, ROPE_SHIM_ENABLE="site.base,site.fix")[1]["site.fix"]["verdict"] == "fixed"


def test_an_opt_in_left_off_is_no_failure(site):
    site.add_patch("site.fix", wrapping("scale", "2 * y") + probe(), default=False)
    code, results = verify(site)
    assert (code, results["site.fix"]["verdict"]) == (0, "opt-in")


def test_the_report_holds_no_host_user_or_path(site):
    leak = f"raise OSError('{getpass.getuser()}@{socket.gethostname()} cannot read ' + __file__)"
    site.add_patch("site.fix", "def apply(target): open(__file__ + '.missing')" + probe(leak))
    result = verify(site)[1]["site.fix"]
    assert result["after"]["detail"] == "OSError: <user>@<host> cannot read <path>"
    assert str(site.folder) not in json.dumps(result)


def test_a_quoted_path_with_spaces_is_removed_whole():
    assert redact("cannot open '/home/a b/c.py': no") == "cannot open '<path>': no"


@pytest.mark.parametrize("result", [1, 2], ids=["unpatched", "patched"])
def test_a_probe_that_breaks_on_one_side_proves_nothing(site, result):
    body = f"assert scale(1) != {result}; return Finding.measured(0)"
    site.add_patch("site.fix", wrapping("scale", "2 * y") + probe(body))
    code, results = verify(site, "site.fix")
    assert (code, results["site.fix"]["verdict"]) == (1, "crashed")


@pytest.mark.parametrize(
    ("kind", "verdict", "code"),
    [("fix", "still wrong", 1), ("speed-up", "optional", 0), ("warning", "optional", 0)],
)
def test_only_a_fix_that_is_off_is_a_failure(site, kind, verdict, code):
    site.add_patch("site.fix", wrapping("scale", "2 * y") + probe(), kind=kind)
    returned, results = verify(site, "site.fix", ROPE_SHIM_DISABLE="site.fix")
    assert (returned, results["site.fix"]["verdict"]) == (code, verdict)
