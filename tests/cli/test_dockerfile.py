"""The Dockerfile in docs/deployment.md, with a release's environment for the vendor's image."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests import environments

pytestmark = pytest.mark.commands
PAGE = environments.ROOT / "docs" / "deployment.md"
SAVE = """
import json, pathlib, sys
from rope_shim.probing.fixtures import checkpoints
config, weights = checkpoints.deepseek()
config.update(max_position_embeddings=2**15)
index = {"weight_map": dict.fromkeys(weights, "model-00001-of-00001.safetensors")}
for name, content in (("config.json", config), ("model.safetensors.index.json", index)):
    pathlib.Path(sys.argv[1], name).write_text(json.dumps(content))
"""


def instructions(root):
    """Each is a verb and its words, with the image's paths under `root`."""
    text = re.search(r"```dockerfile\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    text = re.sub(r"(?<=[ =])/(tmp|model|etc)/?", lambda at: f"{root}{at[0]}", text)
    return [line.split(" ", 1) for line in text.replace("\\\n", "").splitlines()]


def build(environment, context, root, commands=slice(None)):
    for folder in ("tmp", "model", "etc"):
        (root / folder).mkdir(parents=True)
    # These environments have no pip, and have that wheel already.
    uv = environments.find_uv_bin()
    pip = f'pip() {{ {uv} pip "$@" --python {environment.python} --dry-run; }}'
    variables = environments.clean_environ(PATH=f"{environment.path}/bin:{os.environ['PATH']}")
    for verb, words in instructions(root):
        if verb == "COPY":
            *patterns, place = words.split()
            for pattern in patterns:
                shutil.copy(next(context.glob(pattern)), place)
        elif verb == "RUN":
            line = f"{pip}; {'&&'.join(words.split('&&')[commands])}"
            options = {"env": variables, "cwd": root, "capture_output": True, "text": True}
            return subprocess.run(["sh", "-c", line], check=False, **options)
    raise AssertionError("the Dockerfile runs nothing")


def test_it_builds_for_a_server_with_an_mtp_draft_and_not_for_one_that_lost_it(tmp_path):
    environment = environments.official("0.35.0").install_shim(wheel := environments.shim_wheel())
    shutil.copy(wheel, tmp_path)
    assert environment.run("-c", SAVE, tmp_path).returncode == 0
    process = build(environment, tmp_path, tmp_path / "whole")
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search(r"the draft's weights +right", process.stdout)
    assert "mtp.audit" in (tmp_path / "whole" / "etc" / "rope-shim.toml").read_text()

    index = json.loads((file := tmp_path / "model.safetensors.index.json").read_text())
    del index["weight_map"]["model.layers.1.eh_proj.weight"]
    file.write_text(json.dumps(index))
    process = build(environment, tmp_path, tmp_path / "lacking", commands=slice(2, None))
    assert process.returncode == 1
    assert "eh_proj" in process.stdout
