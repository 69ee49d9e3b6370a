"""A patch to a constructor acts where the fault has been shown, and by the values that it finds."""

import pytest

from rope_shim.compat import features
from rope_shim.harness import models
from rope_shim.probing import reference
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference.scaling import Spec

LATENT = ropes.DEEPSEEK.but(rope_type="yarn")


def test_a_layer_that_is_not_listed_may_leave_the_scaling_out():
    """As Step's sliding layers do, in one of vLLM's own modules."""
    home = models.model_module("qwen3")
    source = (
        "def __init__(self, config, build):\n    self.rope = build(64, max_position=2048, **plain)"
    )
    plain = {"rotary_dim": 64} if features.get_rope_takes_width() else {}
    plain.update({} if features.get_rope_takes_rope_parameters() else {"base": 10000})
    exec(source, namespace := {"__name__": home.__name__, "plain": plain})
    for name, is_scaled in (("StepAttention", False), ("MixtralAttention", True)):
        layer_class = type(
            name, (), {"__init__": namespace["__init__"], "__module__": home.__name__}
        )
        config = layers.config(ropes.YARN, model_type="mixtral")
        rope = layer_class(config, features.rotary_module().get_rope).rope
        assert ropes.measure(rope, ropes.YARN if is_scaled else Spec(64, 2048)).outcome == "right"


def test_the_softmax_scale_is_its_due_even_if_a_fork_applies_it_too():
    layer = layers.latent("minicpm3", "MiniCPM3Attention", LATENT)
    gain = reference.yarn_gain(LATENT.factor) ** 2
    layer.scaling = layer.scaling * gain  # as DeepSeek's constructor does after `get_rope`
    assert layer.scaling == pytest.approx(gain * layer.qk_head_dim**-0.5)
    plain = layers.latent("minicpm3", "MiniCPM3Attention", Spec(64, 2048))
    assert plain.scaling == plain.qk_head_dim**-0.5


def test_openpangus_sink_attention_keeps_its_theta():
    module = models.has_model("openpangu") and models.model_module("openpangu")
    if not hasattr(module, "OpenPanguSinkAttention"):
        pytest.skip("this release has no such layer")
    spec = Spec(192, 2048, {"rope_theta": 5e6, "partial_rotary_factor": 1 / 3}, neox=False)
    sizes = {"qk_nope_dim": 128, "qk_rope_dim": 64, "v_channels": 128, "param_sink_number": 1}
    config = layers.config(Spec(192, 2048, {"rope_theta": 5e6}), torch_dtype=None, **sizes)
    layer = layers.build("openpangu", "OpenPanguSinkAttention", config)
    assert (layer.rotary_emb.base, layer.rotary_emb.rotary_dim) == (spec.theta, spec.width)


@pytest.mark.parametrize("is_original", [True, False])
def test_chatglm_pairs_as_its_flag_says(is_original):
    flags = {"multi_query_attention": False, "add_bias_linear": False, "add_qkv_bias": True}
    config = layers.config(Spec(64, 2048), original_rope=is_original, **flags)
    rope = layers.build("chatglm", "GLMAttention", config).rotary_emb
    assert rope.is_neox_style is not is_original
