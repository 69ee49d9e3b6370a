import json
import re

from tests import environments


def test_the_pages_example_works_as_a_private_patch(tmp_path):
    page = (environments.ROOT / "docs" / "contributing.md").read_text()
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", page, re.S))
    (tmp_path / "null_beta.py").write_text(blocks["python"])
    entry = blocks["toml"].replace(">=0.6.6", ">=0.6.6,<0.14")
    (tmp_path / "site.toml").write_text(entry + 'module = "null_beta.py"\n')

    environment = environments.official("0.13.0").install_shim(environments.shim_wheel())
    command = ("-m", "rope_shim", "verify", "--json", "rope.null-beta")
    process = environment.run(*command, ROPE_SHIM_CONFIG=tmp_path / "site.toml")
    (result,) = json.loads(process.stdout)["patches"]
    assert (process.returncode, result["verdict"]) == (0, "fixed")
