"""Faults planted in a real miniature are caught, and named rightly."""

from pathlib import Path

import pytest

from rope_shim.checking.read.model import Model
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.checking.scores.comparison import ModelComparison
from rope_shim.checking.scores.miniature import Miniature
from rope_shim.compat import features
from rope_shim.compat.get_rope import on_get_rope
from rope_shim.core.swaps import Swaps, Target
from rope_shim.harness import configs, world

QWEN3 = {
    **configs.LLAMA,
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "rope_theta": 1e6,
}
ALL = ("0", "1", "2")


def in_layer_one(call):
    if ".1." in call.caller.values["prefix"]:
        call.set_theta(1e4)


def louder(call):
    call.caller.layer.scaling *= 1.5


PLANTED = {
    "pairing": (lambda call: call.amend(is_neox_style=False), ALL, "paired"),
    "scale": (louder, ALL, "1.50 times"),
    "theta": (in_layer_one, ("1",), "theta is 1e+04, where 1e+06"),
    "width": (lambda call: call.set_share(0.5), ALL, "32 dimensions turn, where 64"),
    "length": (lambda call: call.set_rows(lambda stock: 100, 100), (), "position 1,023"),
}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    with world.alone_on_cpu() as config:
        model = Model(Path("config.json"), QWEN3, ServeLine())
        yield ModelComparison(Miniature(model, tmp_path_factory.mktemp("miniature"), config))


def test_with_nothing_planted_the_whole_model_is_right(comparison):
    result = comparison.run()
    assert (result.verdict, result.method) == ("right", "model")


def faults_with(comparison, *plants):
    swaps = Swaps()
    target = Target(features.rotary_module(), swaps, "planted", 0)
    on_get_rope(target, lambda call: [plant(call) for plant in plants] and None)
    try:
        return comparison.run().faults
    finally:
        swaps.undo("planted")


@pytest.mark.parametrize("cause", PLANTED)
def test_a_planted_fault(comparison, cause):
    plant, layers, words = PLANTED[cause]
    (fault,) = faults_with(comparison, plant)
    assert (fault.cause, fault.layers) == (cause, layers)
    assert words in fault.detail


@pytest.mark.parametrize("other", ["pairing", "scale", "width"])
def test_of_two_faults_in_one_layer_neither_is_called_the_cause(comparison, other):
    faults = faults_with(comparison, in_layer_one, PLANTED[other][0])
    assert {fault.layers: fault.cause for fault in faults} == {("0", "2"): other, ("1",): "unknown"}
