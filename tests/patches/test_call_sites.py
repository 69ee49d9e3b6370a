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
