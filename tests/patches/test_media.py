"""Seeded prompts against the definition of MRoPE's positions."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rope_shim.compat import features
from rope_shim.core.swaps import Swaps, Target
from rope_shim.harness import models, processors, prompts, world
from rope_shim.patches.mrope import interleaved_compile
from rope_shim.probing.fixtures import media, pruning
from rope_shim.probing.reference.positions import misplaced
from tests.patches.conftest import requires

SIDE = st.integers(1, 5)
VIDEO = st.builds(prompts.Video, st.integers(1, 4), SIDE, SIDE, st.sampled_from([0.25, 1.0, 4.0]))
PARTS = st.lists(
    st.integers(1, 4) | st.builds(prompts.Image, SIDE, SIDE) | VIDEO, min_size=1, max_size=5
)


@requires("media.glm-video")
@given(PARTS, VIDEO)
def test_a_glm_prompt_with_video_in_any_order(parts, video):
    config = media.toy_config("glm4v")
    prompt = prompts.compose(config, [*parts, video])
    assert media.measure(media.model_class("glm4v"), config, prompt).outcome == "right"


@requires("media.glm-video")
def test_text_that_mentions_glms_tokens_is_text():
    config = media.toy_config("glm4v")
    prompt = prompts.Prompt()
    prompt.add_text(config.image_token_id, prompts.TEXT, config.video_token_id, prompts.TEXT)
    rest = prompts.compose(config, [prompts.Video(2, 2, 3), 2])
    prompt = prompts.Prompt(prompt.tokens + rest.tokens, rest.items, prompt.spans + rest.spans)
    assert not misplaced(
        *prompts.positions(media.model_class("glm4v"), config, prompt), prompt.spans
    )


@requires("media.pruned-positions")
@given(PARTS, st.integers(0, 9))
@settings(max_examples=12)
def test_pruning_keeps_positions_whatever_the_chunks_and_the_cache(parts, seed):
    assert pruning.misplaced(parts, seed) == ""


@requires("media.video-seconds")
class TestFrameRate:
    @pytest.fixture(scope="class")
    def served(self):
        with processors.serving() as served:
            yield served

    def seconds(self, served, *videos, **options):
        items = served.process(videos, **options).items
        return [round(float(each.data["second_per_grid_ts"]), 3) for each in items]

    def test_the_same_frames_at_two_rates_keep_their_own(self, served):
        videos = (prompts.Video(2, 2, 2, seconds=each) for each in (4.0, 0.25))
        assert self.seconds(served, *videos) == [4.0, 0.25]

    def test_a_video_longer_than_the_context_keeps_its_times(self, served):
        assert self.seconds(served, prompts.Video(2, 2, 2, seconds=9000.0)) == [9000.0]


@pytest.mark.parametrize("sections", [[24, 20, 20], [11, 11, 10]])
def test_a_compiled_graph_of_interleaved_mrope_has_no_strided_write(sections):
    mrope = getattr(features.rotary_module(), "mrope", None)
    if not hasattr(mrope, "apply_interleaved_rope"):
        pytest.skip("this release has no interleaved MRoPE")
    table, swaps, graphs = world.noise(3, 7, sum(sections)), Swaps(), []
    want = mrope.apply_interleaved_rope(table, sections)
    interleaved_compile.apply(Target(mrope, swaps, "forced on a CPU", 0))
    try:
        keep = lambda graph, inputs: graphs.append(graph.code) or graph  # noqa: E731
        got = torch.compile(lambda x: mrope.apply_interleaved_rope(x, sections), backend=keep)(
            table
        )
    finally:
        swaps.undo("forced on a CPU")
    assert got.equal(want)
    assert "gather" in graphs[0]
    assert "setitem" not in graphs[0]


@requires("media.pruned-positions")
@pytest.mark.parametrize("seconds", [0.625, 1.0, 75.0])
def test_pruned_frames_keep_their_times_in_bfloat16(seconds, monkeypatch):
    module = models.model_module("qwen2_5_vl")
    monkeypatch.setattr(module, "async_tensor_h2d", lambda data, *_, **__: data, raising=False)
    model = models.hollow(
        module.Qwen2_5_VLForConditionalGeneration,
        visual=SimpleNamespace(spatial_merge_size=2),
        config=SimpleNamespace(vision_config=SimpleNamespace(tokens_per_second=2)),
        video_pruning_rate=0.1,
    )
    videos = world.noise(2, 16 * 16, 8).bfloat16()
    inputs = {"video_grid_thw": torch.tensor([[16, 8, 8]] * 2)}
    inputs["second_per_grid_ts"] = torch.tensor([seconds, 2.0])
    for kept, each in zip(model._postprocess_video_embeds_evs(tuple(videos), inputs), (seconds, 2)):
        assert kept[:, -4].long().unique().tolist() == [int(n * each * 2) for n in range(16)]
    assert kept.dtype == torch.bfloat16  # nothing is widened that need not be
