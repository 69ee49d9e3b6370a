import copy
import inspect
import pickle
import sys
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.core.errors import ShimError
from rope_shim.core.swaps import Swaps, Target
from tests.toy import LAYERS


def new_module(name, source=""):
    sys.modules[name] = module = types.ModuleType(name)
    exec(source, vars(module))
    return module


@pytest.fixture(autouse=True)
def forget_modules():
    yield
    for name in ("toy_layers", "toy_user"):
        sys.modules.pop(name, None)


@pytest.fixture
def layers():
    return new_module("toy_layers", LAYERS)


def append(swaps, module, path, letter):
    wrap = Target(module, swaps, letter, rank=ord(letter)).wrap(path)
    wrap(lambda original, *args: original(*args) + letter)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("abc"))))
def test_wrappers_compose_by_rank_whatever_the_history(steps):
    layers, swaps, on = new_module("toy_layers", LAYERS), Swaps(), set()
    stock = layers.Layer.forward
    for adding, letter in steps:
        if adding:
            append(swaps, layers, "Layer.forward", letter)
            on.add(letter)
        else:
            swaps.undo(letter)
            on.discard(letter)
        assert layers.Layer().forward("") == "".join(sorted(on))
        assert (layers.Layer.forward is stock) == (not on)


@pytest.mark.parametrize("name", ["static", "named"])
def test_static_and_class_methods_stay_so(layers, name):
    swaps, stored = Swaps(), vars(layers.Layer)[name]
    append(swaps, layers, f"Layer.{name}", "a")
    assert getattr(layers.Layer, name)("") == getattr(layers.Child(), name)("") == "a"
    swaps.undo("a")
    assert vars(layers.Layer)[name] is stored


def test_wrapping_an_inherited_method_spares_the_parent(layers):
    swaps = Swaps()
    append(swaps, layers, "Child.forward", "a")
    assert (layers.Child().forward(""), layers.Layer().forward("")) == ("a", "")
    assert pickle.loads(pickle.dumps(layers.Child.forward)) is layers.Child.forward
    swaps.undo("a")
    assert "forward" not in vars(layers.Child)


def test_aliases_follow_under_any_name(layers):
    swaps, stock = Swaps(), layers.scale
    user = new_module("toy_user", "from toy_layers import scale as renamed")
    append(swaps, layers, "scale", "a")
    append(swaps, user, "renamed", "a")  # the same function, reached twice
    assert user.renamed("") == layers.scale("") == "a"
    swaps.undo("a")
    assert user.renamed is layers.scale is stock


def test_a_method_that_an_instance_kept_follows_a_rollback(layers):
    swaps = Swaps()
    append(swaps, layers, "Layer.forward", "a")
    layer = layers.Layer()
    swaps.undo("a")
    assert layer.bound("") == ""


def test_replacements_are_plain_functions_that_pickle(layers):
    swaps = Swaps()
    append(swaps, layers, "Layer.forward", "a")
    append(swaps, layers, "scale", "a")
    assert type(layers.Layer.forward) is types.FunctionType
    assert list(inspect.signature(layers.Layer.forward).parameters) == ["self", "x"]
    assert pickle.loads(pickle.dumps(layers.Layer())).bound("") == "a"
    assert copy.deepcopy(layers.Layer()).bound("") == "a"
    assert pickle.loads(pickle.dumps(layers.scale))("") == "a"


@pytest.mark.parametrize("path", ["gone", "Gone.forward", "Layer.gone", "Layer"])
def test_a_bad_target_is_named(layers, path):
    with pytest.raises(ShimError, match=path):
        append(Swaps(), layers, path, "a")


def test_an_overwritten_target_is_lost_and_a_wrapped_one_is_not(layers):
    swaps = Swaps()
    append(swaps, layers, "Layer.forward", "a")
    ours = layers.Layer.forward
    layers.Layer.forward = lambda self, x: ours(self, x)
    assert swaps.lost("a") == []
    layers.Layer.forward = theirs = lambda self, x: x
    assert swaps.lost("a") == ["toy_layers.Layer.forward"]
    swaps.undo("a")
    assert layers.Layer.forward is theirs


def test_wraps_a_function_that_a_dict_holds(layers):
    swaps, stock = Swaps(), layers.scale
    layers.TABLE = {"plain": stock}
    append(swaps, layers, "TABLE.plain", "b")
    append(swaps, layers, "TABLE.plain", "a")
    assert layers.TABLE["plain"]("") == "ab"
    assert not swaps.lost("a")
    swaps.undo("a")
    swaps.undo("b")
    assert list(layers.TABLE.items()) == [("plain", stock)]
    with pytest.raises(ShimError, match=r"has no TABLE\.fancy"):
        append(swaps, layers, "TABLE.fancy", "a")


def test_an_added_method_is_inherited_and_goes_with_its_patch(layers):
    swaps = Swaps()
    Target(layers, swaps, "a", rank=0).add("Layer.twice", lambda layer, x: 2 * x)
    assert layers.Child().twice(2) == 4
    swaps.undo("b")
    assert hasattr(layers.Layer, "twice")
    swaps.undo("a")
    assert not hasattr(layers.Layer, "twice")


def test_undoing_an_addition_spares_a_later_replacement(layers):
    swaps = Swaps()
    Target(layers, swaps, "a", rank=0).add("Layer.twice", lambda layer, x: 2 * x)
    layers.Layer.twice = layers.scale
    swaps.undo("a")
    assert layers.Layer.twice is layers.scale


@pytest.mark.parametrize(
    ("path", "cause"), [("Child.forward", "already has"), ("Gone.twice", "has moved")]
)
def test_adding_never_replaces(layers, path, cause):
    with pytest.raises(ShimError, match=cause):
        Target(layers, Swaps(), "a", rank=0).add(path, layers.scale)


@pytest.mark.parametrize(
    "source",
    [
        "class Keep: old = Layer.forward\nLayer.forward = lambda self, x: Keep.old(self, x)",
        "Layer.old = Layer.forward\nLayer.forward = lambda self, x: self.old(x)",
        "kept = {'f': Layer.forward}\nLayer.forward = lambda self, x: kept['f'](self, x)",
        "import functools\nLayer.forward = functools.partialmethod(Layer.forward)",
    ],
)
def test_another_librarys_wrapper_keeps_a_patch_wherever_it_holds_the_original(layers, source):
    swaps = Swaps()
    append(swaps, layers, "Layer.forward", "a")
    exec(source, {"Layer": layers.Layer})
    assert layers.Layer().forward("") == "a"
    assert swaps.lost("a") == []
