"""What users stored with a release still opens, and turns no safeguard off."""

import json
from pathlib import Path

import pytest

from rope_shim.core import manifest
from tests import environments

pytestmark = pytest.mark.commands
LOCK = Path(__file__).with_name("v0_2") / "lock.toml"  # as 0.2.0 printed it beside vLLM 0.13.0
OVERRIDE = """
from rope_shim.harness import configs
configs.parse(configs.LLAMA, hf_overrides={"rope_scaling": {"factor": 4.0}})
"""


@pytest.fixture(scope="module")
def environment():
    return environments.official("0.13.0").install_shim(environments.shim_wheel())


def status(environment, config):
    process = environment.run("-m", "rope_shim", "status", "--json", ROPE_SHIM_CONFIG=config)
    return json.loads(process.stdout)


def test_a_site_config_from_0_1_opens_and_a_restated_hook_keeps_its_function():
    patches = manifest.load(str(Path(__file__).with_name("v0_1") / "site.toml")).patches
    assert patches["site.helpers"].needs == ("site.least-base",)
    assert (
        patches["rope.glm-width"].function_for("vllm.model_executor.models.glm") == "apply_to_glm"
    )


def test_every_pinned_patch_applies_and_each_new_version_is_named(environment):
    pins, report = manifest.load(str(LOCK)).lock, status(environment, LOCK)
    on = {
        each["id"] for each in report["patches"] if each["state"] in ("will-apply", "conditional")
    }
    assert on == set(pins)
    raised = [each for each, version in pins.items() if manifest.builtin()[each].version != version]
    assert [each.split()[3] for each in report["problems"]] == raised


def test_the_changelogs_command_renews_it(environment, tmp_path):
    renewed = environment.run("-m", "rope_shim", "lock", ROPE_SHIM_CONFIG=LOCK).stdout
    (tmp_path / "new.toml").write_text(renewed)
    assert status(environment, tmp_path / "new.toml")["problems"] == []
    assert set(manifest.load(str(tmp_path / "new.toml")).lock) == set(manifest.load(str(LOCK)).lock)


def test_an_override_that_cannot_be_honoured_is_refused_under_it(environment):
    assert (
        "has a factor but no rope_type"
        in environment.run("-c", OVERRIDE, ROPE_SHIM_CONFIG=LOCK).stderr
    )
