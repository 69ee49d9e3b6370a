"""vllm-rbln assigns over some of vLLM's methods, which would silently undo a patch on them."""

import json

from rope_shim.core import manifest
from rope_shim.core.shipped import replaced_by

VLLM = "0.23.0"


def is_overwritten(patch):
    replaces = replaced_by(patch.id)
    forwards = " ".join(each for each in replaces if "forward" in each)
    hooked = {hook.module for hook in patch.hooks}
    on_draft_layer = "vllm.model_executor.models.deepseek_mtp" in hooked and forwards
    on_rope = "RotaryEmbedding.forward_oot" in replaces and not patch.devices
    return bool(on_draft_layer or on_rope)


def test_patches_on_its_targets_stand_down_and_status_says_why(site):
    patches = manifest.builtin().values()
    overwritten = {each.id for each in patches if is_overwritten(each)}
    assert overwritten
    site.write("vllm/__init__.py", "")
    site.write("vllm/_version.py", f"__version__ = {VLLM!r}")
    for hook in (hook for each in patches for hook in each.hooks):
        if hook.module.startswith("vllm."):
            site.write(f"{hook.module.replace('.', '/')}/__init__.py", "")

    def status():
        output = site.cli("status", "--json", ROPE_SHIM_ENABLE=",".join(overwritten)).stdout
        return {
            each["id"]: (each["state"], each["reason"]) for each in json.loads(output)["patches"]
        }

    alone = status()
    site.write("vllm_rbln/__init__.py", "")
    site.write("vllm_rbln/_version.py", "__version__ = '0.12.0'")
    beside = status()
    for patch_id in overwritten:
        assert alone[patch_id][0] != "stood-down"
        assert beside[patch_id] == ("stood-down", "vllm_rbln 0.12.0 brings its own code for this")
    assert beside["mrope.yarn-ramp"][0] == "will-apply"
