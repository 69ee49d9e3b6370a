import json

import pytest

from tests.toy import wrapping


@pytest.mark.parametrize(
    ("keys", "version", "variables", "state"),
    [
        ({}, "1.5", {}, "will-apply"),
        ({}, "2.0", {}, "stood-down"),
        ({}, "2.0", {"ROPE_SHIM_ENABLE": "site.*"}, "stood-down"),
        ({}, "2.0", {"ROPE_SHIM_ENABLE": "site.fix"}, "will-apply"),
        ({}, "1.5", {"ROPE_SHIM_ENABLE": "site.fix", "ROPE_SHIM_DISABLE": "*fix"}, "off"),
        ({"default": False}, "1.5", {}, "off"),
        ({"default": False}, "1.5", {"ROPE_SHIM_ENABLE": "all"}, "will-apply"),
        ({"default": False, "enabled": True}, "1.5", {}, "will-apply"),
        ({"enabled": False}, "1.5", {"ROPE_SHIM_ENABLE": "*"}, "off"),
        ({"enabled": False}, "1.5", {"ROPE_SHIM_ENABLE": "site.fix"}, "will-apply"),
        ({"devices": ["npu"]}, "1.5", {}, "conditional"),
        ({"condition": "on some models"}, "1.5", {}, "conditional"),
        ({"needs": ["mrope.yarn-ramp"]}, "1.5", {}, "stood-down"),
        ({"hooks": ["optimum.toy.layers", "optimum.toy.newer >=1.6"]}, "1.5", {}, "will-apply"),
        ({"hooks": ["optimum.toy.layers", "optimum.toy.newer >=1.6"]}, "1.6", {}, "stood-down"),
    ],
)
def test_the_decision(site, keys, version, variables, state):
    site.set_version(version)
    site.add_patch("site.fix", wrapping("scale", "y"), **keys)
    assert (
        json.loads(site.cli("explain", "site.fix", "--json", **variables).stdout)["state"] == state
    )


@pytest.mark.parametrize(("releases", "state"), [(">=1", "stood-down"), (">=9999", "will-apply")])
def test_a_plugin_that_does_the_job_wins_even_over_forcing(site, releases, state):
    site.add_patch("site.fix", wrapping("scale", "y"))
    site.config.write_text(site.config.read_text() + f'unless = {{ wrapt = "{releases}" }}\n')
    process = site.cli("explain", "site.fix", "--json", ROPE_SHIM_ENABLE="site.fix")
    assert json.loads(process.stdout)["state"] == state
