"""These tests run beside a real vLLM, with the shim installed as a user would have it."""

import pytest

import rope_shim
from rope_shim.compat.features import rotary_module
from rope_shim.harness import world


@pytest.fixture(autouse=True, scope="module")
def vllm_config():
    with world.vllm_context() as config:
        rotary_module()
        yield config


def requires(*patch_ids):
    """Skips on a release that these patches do not cover. Being switched off is no excuse."""
    states = {each["id"]: each["state"] for each in rope_shim.status()["patches"]}
    uncovered = all(states[each] == "stood-down" for each in patch_ids)
    return pytest.mark.skipif(uncovered, reason=f"outside the range of {', '.join(patch_ids)}")
