"""`check` runs a miniature's draft, and says `wrong` where it computes something else."""

import pytest
import torch
import transformers

from rope_shim.harness import models
from rope_shim.probing import NotApplicable
from tests.patches import draft_pairs
from tests.patches.checked import faults, report
from tests.patches.conftest import requires
from tests.patches.draft_families import FAMILIES

pytestmark = pytest.mark.skipif(
    not hasattr(getattr(transformers, "modeling_layers", None), "MtpModel"),
    reason="this transformers has no MTP model",
)


def judged(family, folder):
    both = FAMILIES[family]()
    both[0].update(first_k_dense_replace=0)  # vLLM wants experts in the target
    target, speculative = draft_pairs.Pair("mtp", both, both, "").save(folder)
    return report(target, "--speculative-config", speculative)


def without_a_norm(layer):
    layer.hnorm.forward = lambda state: state


def with_the_other_pairing(layer):
    attention = layer.mtp_block.self_attn
    attention.rotary_emb = models.make_rope(64, 256, {"partial_rotary_factor": 0.5}, neox=False)


def with_inputs_swapped(layer):
    layer.eh_proj.register_forward_pre_hook(
        lambda _, both: torch.cat(both[0].chunk(2, -1)[::-1], -1)
    )


@pytest.mark.parametrize("plant", [without_a_norm, with_the_other_pairing, with_inputs_swapped])
def test_a_planted_fault_is_wrong(plant, tmp_path):
    layer_class = models.model_module("glm4_moe_mtp").Glm4MoeMultiTokenPredictorLayer

    def planted(parent, name, child):
        if isinstance(child, layer_class):
            plant(child)

    with torch.nn.modules.module.register_module_module_registration_hook(planted):
        found = judged("GLM-4.5", tmp_path)
    assert found["patched"] == "wrong"
    assert "its logits are off" in faults(found)


@requires("mtp.position-zero")
def test_the_same_draft_is_right_with_the_shim_and_not_on_stock(tmp_path):
    found = judged("GLM-4.5", tmp_path)
    assert (found["stock"], found["patched"]) == ("wrong", "right"), found["unchecked_because"]
    assert "mtp.position-zero" in found["patches"]
    assert any("logits" in each for each in found["draft_compared"])


def test_a_family_with_no_reference_is_unchecked(tmp_path):
    try:
        found = judged("MiMo", tmp_path)
    except NotApplicable as reason:
        pytest.skip(str(reason))
    assert found["patched"] == "unchecked"
    assert any("what the draft computes" in each for each in found["unchecked_because"])
