import json
import os
import pty
import subprocess

import pytest

import rope_shim
from tests import environments
from tests.toy import wrapping


@pytest.fixture
def site(site):
    site.add_patch("site.double", wrapping("scale", "2 * y"), replaces=["scale"])
    return site


def test_status_predicts(site):
    process = site.cli("status", "--json")
    assert process.returncode == 0
    assert json.loads(process.stdout)["patches"][-1] == {
        "id": "site.double",
        "version": 1,
        "state": "will-apply",
        "reason": "optimum.toy 1.5 is in range",
    }


def test_explain_says_what_it_replaces_and_how_to_turn_it_off(site):
    text = site.cli("explain", "SITE.double").stdout
    assert "scale" in text
    assert "optimum.toy >=1,<2" in text
    assert "ROPE_SHIM_DISABLE=site.double" in text


@pytest.mark.parametrize("command", [["explain"], ["verify"]])
def test_a_misspelt_id_is_bad_usage(site, command):
    process = site.cli(*command, "site.duoble")
    assert (process.returncode, process.stdout) == (2, "")
    assert "'site.duoble'; did you mean 'site.double'?" in process.stderr


@pytest.mark.parametrize("variable", ["ROPE_SHIM_CONFIG", "ROPE_SHIM_DISABLE"])
def test_a_bad_setting_exits_1_and_the_json_still_parses(site, variable):
    process = site.cli("status", "--json", **{variable: "nonsense", "ROPE_SHIM_STRICT": 1})
    assert process.returncode == 1
    assert "nonsense" in json.loads(process.stdout)["problems"][0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "FileNotFoundError"),
        ("def (", "SyntaxError"),
        ("import no_such_helper", "no_such_helper"),
        ("print('chatter'); raise SystemExit(0)", "SystemExit"),
        ("def aply(target): pass", "no function `apply`"),
    ],
)
def test_a_private_patch_that_cannot_be_loaded_exits_1_unless_it_is_off(site, source, cause):
    file = site.write("site.double.py", source or "")
    if source is None:
        file.unlink()
    process = site.cli("status", "--json")
    (problem,) = json.loads(process.stdout)["problems"]
    assert process.returncode == 1
    assert "site.double" in problem
    assert cause in problem
    assert site.cli("status", ROPE_SHIM_DISABLE="site.double").returncode == 0


def test_a_private_patch_may_import_what_it_hooks(site):
    site.write("site.double.py", "import optimum.toy.layers\n" + wrapping("scale", "2 * y"))
    process = site.cli("status", ROPE_SHIM_STRICT=1)
    assert (process.returncode, process.stderr) == (0, "")


def test_version_and_no_command(site):
    assert site.cli("--version").stdout == f"rope-shim {rope_shim.__version__}\n"
    assert site.cli().returncode == 2


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_only_for_a_terminal(site, variables, coloured):
    assert "\x1b" not in site.cli("status").stdout
    reader, writer = pty.openpty()
    environ = environments.clean_environ(**{"TERM": "xterm", "NO_COLOR": "", **variables})
    command = [site.venv.path / "bin" / "rope-shim", "status"]
    with subprocess.Popen(command, stdout=writer, env=environ) as process:
        text = b""
        while b"mrope" not in text:
            text += os.read(reader, 65536)
        process.kill()
    os.close(reader)
    os.close(writer)
    assert (b"\x1b[" in text) is coloured


@pytest.mark.commands
def test_status_on_real_vllm_imports_neither_it_nor_torch():
    environment = environments.official("0.35.0").install_shim(environments.shim_wheel())
    code = (
        "import sys; from rope_shim.cli import main; main(['status']); "
        "main(['explain', 'mrope.yarn-ramp']); sys.exit(bool({'torch', 'vllm'} & set(sys.modules)))"
    )
    process = environment.run("-c", code)
    assert process.returncode == 0
    assert "vllm 0.35.0 is in range" in process.stdout
    assert "applied" not in process.stdout


def test_patches_for_absent_packages_take_one_line_unless_asked_for(site):
    brief = site.cli("status").stdout
    assert "site.double" in brief
    assert "mrope.yarn-ramp" not in brief
    assert "more are for packages that are not installed: vllm" in brief
    assert "mrope.yarn-ramp" in site.cli("status", "--all").stdout
