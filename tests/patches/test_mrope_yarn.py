import copy
import pickle

import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.compat.features import rotary_module
from rope_shim.harness import models, world
from rope_shim.harness.models import get_rope
from rope_shim.probing import reference
from rope_shim.probing.fixtures import ropes
from tests.patches.conftest import requires

SECTIONS = [4, 6, 6]


def parameters(factor=4.0, trained=256, **more):
    yarn = {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": trained}
    return {**yarn, "rope_theta": 1e6, "mrope_section": SECTIONS, **more}


@given(
    factor=st.sampled_from([1.5, 2.0, 4.0]),
    trained=st.integers(64, 2048),
    beta_fast=st.sampled_from([8, 32]),
    partial=st.booleans(),
    neox=st.booleans(),
)
def test_yarn_on_mrope_matches_the_reference(factor, trained, beta_fast, partial, neox):
    head, length = 64 if partial else 32, int(trained * factor)
    settings = parameters(factor, trained, beta_fast=beta_fast, partial_rotary_factor=32 / head)
    rope = models.make_rope(head, length, settings, neox=neox)
    positions, query = world.spread_positions(length, 3, 9), world.noise(9, 2 * head)
    freqs = reference.yarn_frequencies(32, 1e6, factor, trained, beta_fast)
    gain, axes = reference.yarn_gain(factor), reference.frequency_axes(SECTIONS)
    want = reference.rotate(query, positions, freqs, head, gain=gain, neox=neox, axes=axes)
    for got in rope(positions, query.clone(), query.clone()):
        assert reference.relative_error(got, want) < 1e-3


def test_the_table_keeps_its_room_for_video():
    plain = models.make_rope(32, 1024, {"mrope_section": SECTIONS})
    assert len(models.make_rope(32, 1024, parameters()).cos_sin_cache) == len(plain.cos_sin_cache)


def test_layers_share_one_rope():
    first, second = (
        get_rope(32, 1024, parameters(), neox=True, dtype=torch.float32) for _ in range(2)
    )
    assert first is second
    assert isinstance(first, rotary_module().MRotaryEmbedding)


@requires("mrope.yarn-truncate")
def test_the_configs_truncate_reaches_the_table():
    rope = models.make_rope(32, 1024, parameters(truncate=False))
    want = reference.yarn_frequencies(32, 1e6, 4.0, 256, truncate=False)
    cos, sin = rope.cos_sin_cache[1].double().chunk(2)
    torch.testing.assert_close(torch.atan2(sin, cos), want, rtol=1e-5, atol=0)


def test_a_patched_rope_is_right_compiled_pickled_and_copied():
    rope = ropes.build(ropes.MROPE_YARN)
    compiled = torch.compile(rope, fullgraph=True, backend="aot_eager")
    for variant in (compiled, pickle.loads(pickle.dumps(rope)), copy.deepcopy(rope)):
        assert ropes.measure(variant, ropes.MROPE_YARN).outcome == "right"
