import json
import subprocess

import pytest

from tests import environments
from tests.toy import wrapping

IMPORT = "import optimum.toy.layers"


@pytest.mark.parametrize("prelude", ["", "import sys; sys.stderr = open('/dev/full', 'w'); "])
def test_a_full_disk_does_not_change_the_exit_code(site, prelude):
    site.add_patch("site.double", wrapping("scale", "2 * y"))
    variables = {"PYTHONPATH": site.folder, "ROPE_SHIM_CONFIG": site.config, "PYTHONUNBUFFERED": ""}
    environ = environments.clean_environ(ROPE_SHIM_LOG="debug", **variables)
    with open("/dev/full", "w") as full:
        command = [site.venv.python, "-c", prelude + IMPORT]
        assert subprocess.run(command, env=environ, cwd=site.folder, stderr=full).returncode == 0


@pytest.mark.parametrize("strict", [0, 1])
def test_text_from_a_file_stays_text_and_on_its_own_line(site, strict):
    forged = "\x1b[2J\nrope-shim[1] INFO forged \u202e 100%s"
    site.add_patch("site.fine", wrapping("scale", "y"), summary=forged)
    site.add_patch("site.broken", "def apply(target): raise ValueError(chr(27) + '[2J')")
    text = site.run(IMPORT, ROPE_SHIM_LOG="debug", ROPE_SHIM_STRICT=strict).stderr
    assert "applied site.fine v1: \\x1b[2J rope-shim[1] INFO forged \\u202e 100%s" in text
    assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.commands
def test_the_lines_follow_vllms_logging_config(tmp_path):
    handler = {"class": "logging.FileHandler", "filename": str(tmp_path / "log"), "formatter": "f"}
    config = {
        "version": 1,
        "formatters": {"f": {"format": "%(name)s|%(levelname)s|%(message)s"}},
        "handlers": {"file": handler},
        "loggers": {"vllm": {"handlers": ["file"], "level": "INFO", "propagate": False}},
    }
    (tmp_path / "logging.json").write_text(json.dumps(config))
    environment = environments.official("0.13.0").install_shim(environments.shim_wheel())
    process = environment.run(
        *("-c", "import vllm.logger; from rope_shim.core.log import logger; logger.info('later')"),
        VLLM_LOGGING_CONFIG_PATH=tmp_path / "logging.json",
        ROPE_SHIM_DISABLE="misspelt",
    )
    lines = [line for line in (tmp_path / "log").read_text().splitlines() if "rope_shim" in line]
    assert lines[0].startswith("vllm.rope_shim|WARNING|rope-shim: ROPE_SHIM_DISABLE names 'missp")
    assert lines[1:] == ["vllm.rope_shim|INFO|rope-shim: later"]
    assert "later" not in process.stdout + process.stderr
