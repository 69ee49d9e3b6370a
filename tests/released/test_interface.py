"""What follows the docs of 0.2.0 keeps working. Keys may be added, and none removed."""

import json
import re
from importlib import metadata
from pathlib import Path

import pytest

import rope_shim
from rope_shim.core import manifest
from rope_shim.core.shipped import PACKAGE
from tests import environments

pytestmark = pytest.mark.commands
FOLDER = Path(__file__).with_name("v0_2")
PATCH = "id version state reason"


def has(document, keys):
    return set(keys.split()) <= set(document)


@pytest.fixture(scope="module")
def environment():
    return environments.official("0.13.0").install_shim(environments.shim_wheel())


def output(environment, *args):
    config = FOLDER / "site.toml"
    process = environment.run("-m", "rope_shim", *args, "--json", ROPE_SHIM_CONFIG=config)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(process.stdout)


def test_the_ids():
    released = (FOLDER / "ids.txt").read_text().split()
    assert len(released) == 98
    assert set(released) <= set(manifest.builtin())


def test_the_entry_points(environment):
    (shim,) = metadata.distributions(name="rope-shim", path=[str(environment.site_packages)])
    assert {(each.group, each.name, each.value) for each in shim.entry_points} >= {
        ("console_scripts", "rope-shim", "rope_shim.cli:main"),
        ("vllm.general_plugins", "rope_shim", "rope_shim.bootstrap:plugin"),
    }


def test_status(environment):
    for report in (rope_shim.status(), printed := output(environment, "status", "--all")):
        assert has(report, "rope_shim packages fingerprint patches problems")
        assert all(has(each, PATCH) for each in report["patches"])
    states = {each["id"]: each["state"] for each in printed["patches"]}
    assert printed["pth"] is True
    assert states["mrope.yarn-missing"] == "off"
    assert states["mrope.yarn-ramp"] == "will-apply"
    assert states["site.every-name"] == "conditional"


@pytest.mark.parametrize("patch_id", ["site.every-name", "mtp.rot"])
def test_explain(environment, patch_id):
    report = output(environment, "explain", patch_id)
    assert has(report, f"{PATCH} summary details models devices condition needs replaces default")
    assert has(report, "evidence upstream requires unless hooks")
    assert report["replaces"]
    assert "<0." in report["requires"]["vllm"]
    assert not any("->" in hook for hook in report["hooks"])


def test_a_program(environment):
    code = """if True:
        import json, logging, rope_shim
        lines = []
        logging.getLogger("rope_shim").addHandler(handler := logging.Handler())
        handler.emit = lambda record: lines.append(record.getMessage())
        rope_shim.init()
        import vllm.model_executor.layers.rotary_embedding
        print(json.dumps([lines, rope_shim.status()["patches"]]))
    """
    variables = {"ROPE_SHIM_CONFIG": FOLDER / "site.toml", "ROPE_SHIM_STRICT": 1}
    variables.update(ROPE_SHIM_DISABLE="mrope.fused-*", ROPE_SHIM_LOG="debug")
    process = environment.run("-c", code, **variables)
    lines, patches = json.loads(process.stdout.splitlines()[-1])
    assert all(has(each, f"{PATCH} acted changed_keys") for each in patches)
    states = {each["id"]: each["state"] for each in patches}
    assert (states["site.every-name"], states["mrope.fused-cpu"]) == ("applied", "off")
    assert any("applied rope.null-beta" in line for line in lines)


def test_verify_with_private_patches(environment):
    ids = ("rope.null-beta", "site.every-name", "mrope.yarn-ramp")
    report = output(environment, "verify", "--timeout", "100", *ids)
    assert has(report, "format rope_shim python machine device packages problems patches")
    assert (report["format"], report["problems"]) == (1, 0)
    for result in report["patches"]:
        assert has(result, f"{PATCH} kind verdict turn_on before after")
        assert has(result["before"], "outcome error detail")
        assert (result["verdict"], result["state"]) == ("fixed", "applied")


def test_check(environment):
    config = environments.ROOT / "tests" / "checking" / "configs" / "qwen2.5-vl-yarn.json"
    report = output(environment, "check", config, "--max-model-len", "64K", "--hf-overrides", "{}")
    assert has(report, "format rope_shim packages model max_model_len stock patched patches")
    assert has(report, "positions ropes mtp not_checked unchecked_because comparison faults cures")
    assert (report["format"], report["max_model_len"]) == (1, 65536)
    (rope,) = report["ropes"]
    assert has(rope, "layers type head_size rotary_dim stock patched")
    assert has(rope["patched"], "right worst_error errors failure differences")


def test_the_differences():
    released = """dynamic-longest-base dynamic-configured-base longrope-one-table deepseek-mscale
        yarn-own-magnitude yarn-extrapolation"""
    assert has(
        re.findall(r'"([a-z-]+)"', (PACKAGE / "checking/differences.py").read_text()), released
    )
