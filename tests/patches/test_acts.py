"""A patch records that it acted when it really changes a model, and only then."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import rope_shim
from rope_shim.bootstrap import ENGINE
from rope_shim.compat import features
from rope_shim.compat.get_rope import private_cache
from rope_shim.core.swaps import Swaps, Target
from rope_shim.harness import models, world
from rope_shim.harness.models import get_rope
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched_off
from rope_shim.patches._acts import acts_when_built
from rope_shim.patches.media import glm_video
from rope_shim.probing.fixtures import ropes
from rope_shim.probing.reference.scaling import Spec
from tests.patches.conftest import requires

SECTIONS = {"mrope_section": [8, 12, 12]}


@pytest.fixture(autouse=True)
def new_model():
    ENGINE.acts.start_model()


def acts():
    """Whether each patch that acted changed the keys."""
    return {p["id"]: p["changed_keys"] for p in rope_shim.status()["patches"] if p["acted"]}


def first_rows(spec):
    with ropes.serving(spec.max_position):
        rope = ropes.build(spec)
    return next(rope.buffers())[: spec.trained]


@pytest.mark.parametrize(
    "spec",
    [
        Spec(32, 128),
        Spec(32, 128, {"rope_type": "dynamic", "factor": 2.0}),
        ropes.YARN,
        ropes.YARN.but(truncate=True),
        ropes.YARN.but(truncate=False),
        ropes.YARN.but(attention_factor=0.9),
        ropes.YARN.but(attention_factor=1.2079441541679836),  # the default, spelt out
        ropes.YARN.but(mscale=1.0, mscale_all_dim=1.0),
        ropes.YARN.but(mscale=0.7),
        ropes.DEEPSEEK,
        ropes.DEEPSEEK.but(attention_factor=1.0),
        ropes.DEEPSEEK.but(attention_factor=0.9),
        ropes.LONGROPE.but(attention_factor=1.0),
    ],
    ids=lambda spec: str(dict(spec.settings))[:120],
)
def test_keys_are_said_to_change_exactly_when_the_table_does(spec):
    with switched_off("rope.longrope-batch-leak"):  # it changes which rows are read
        patched, said = first_rows(spec), any(acts().values())
    with switched_off("all"):
        stock = first_rows(spec)
    assert said == (not torch.allclose(patched, stock, atol=1e-5))


def test_an_ordinary_rope_is_touched_by_no_patch():
    with world.vllm_context("all"):
        ropes.build(Spec(64, 256))
    assert acts() == {}


@requires("mrope.yarn-ramp")
def test_a_second_model_that_is_given_a_cached_rope_is_changed_too():
    with private_cache():
        for _ in range(2):
            ENGINE.acts.start_model()
            get_rope(64, 2048, {**ropes.YARN.settings, **SECTIONS}, neox=True, dtype=torch.float32)
            assert acts()["mrope.yarn-ramp"] is True


@requires("mrope.yarn-ramp")
def test_a_forward_pass_records_nothing():
    with world.vllm_context("all"):
        rope = ropes.build(ropes.MROPE_YARN)
    assert acts()["mrope.yarn-ramp"] is True
    ENGINE.acts.start_model()
    ropes.measure(rope, ropes.MROPE_YARN)
    assert acts() == {}


@requires("mrope.triton-gptj")
@pytest.mark.parametrize("neox", [True, False])
@pytest.mark.parametrize("method", ["forward_cuda", "forward_native"])
def test_an_eager_and_a_compiled_node_are_said_to_write_the_same_keys(neox, method):
    mrope = features.rotary_module().MRotaryEmbedding
    with replaced(mrope, "dispatch_forward", lambda rope, **_: getattr(rope, method)):
        models.make_rope(64, 64, SECTIONS, neox=neox)
    assert acts().get("mrope.triton-gptj", False) == (not neox)


@requires("mrope.triton-gptj")
def test_a_device_with_no_triton_kernel_keeps_stocks_keys():
    with world.alone_on_cpu():
        models.make_rope(64, 64, SECTIONS, neox=False)
    assert "mrope.triton-gptj" not in acts()


def test_a_record_never_raises_in_a_constructor():
    module = SimpleNamespace(
        __name__="toy", Draft=type("Draft", (list,), {"__init__": lambda _: None})
    )
    target = Target(module, Swaps(), "toy", 0)
    acts_when_built(target, "Draft", lambda draft: mock.Mock().layers > 1)
    assert module.Draft() == []
    target.acted(changes_keys=True, rope=module.Draft())  # which cannot be hashed
    assert target.has_acted


@requires("media.glm-video")
@pytest.mark.parametrize(("videos", "embeddings"), [(1, False), (0, True), (0, False)])
def test_keys_that_change_only_with_a_video_are_declared_at_start_up(
    vllm_config, videos, embeddings
):
    module = models.model_module("glm4_1v")
    media = SimpleNamespace(get_limit_per_prompt=lambda kind: videos, enable_mm_embeds=embeddings)
    model = SimpleNamespace(
        __name__="toy",
        Glm4vForConditionalGeneration=type("Model", (), {"__init__": lambda _: None}),
    )
    assert "Glm4vForConditionalGeneration.__init__" in ENGINE.swaps.paths("media.glm-video"), module
    glm_video.apply(target := Target(model, Swaps(), "toy", 0))
    with replaced(vllm_config, "model_config", SimpleNamespace(multimodal_config=media)):
        model.Glm4vForConditionalGeneration()
    assert target.has_acted == bool(videos or embeddings)


@requires("mrope.ernie-dispatch")
@pytest.mark.parametrize("method", ["forward_cpu", "forward_native"])
def test_the_ernie_patch_acts_where_a_device_method_is_chosen(method):
    ernie = pytest.importorskip(f"{features.ROTARY}.ernie45_vl_rope").Ernie4_5_VLRotaryEmbedding
    with replaced(ernie, "dispatch_forward", lambda rope, **_: getattr(rope, method)):
        ernie(32, 32, 64, 10000, False, torch.float32, mrope_section=[6, 6, 4])
    assert ("mrope.ernie-dispatch" in acts()) == (method == "forward_cpu")
