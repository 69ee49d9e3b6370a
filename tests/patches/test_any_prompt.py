"""No prompt stops the engine through its positions: it is numbered within the table, or refused."""

import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rope_shim.harness import processors, prompts, world
from rope_shim.harness.prompts import Image, Video
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import media, ropes
from rope_shim.probing.reference.scaling import Spec
from tests.census import media_families as families
from tests.census.observe_positions import registered
from tests.patches.conftest import requires

SIDE = st.integers(2, 3)
SECONDS = st.sampled_from([1 / 15, 0.7, 4.0, 500.0, 5000.0, 86_400.0])
MEDIA = st.builds(Image, SIDE, SIDE) | st.builds(Video, SIDE, SIDE, SIDE, SECONDS)
REFUSAL = "has positions for"


@pytest.fixture(scope="module", params=families.PROCESSED)
def family(request):
    if not registered(request.param):
        pytest.skip("this release does not have it")
    files = families.PROCESSED[request.param]
    with world.alone_on_cpu(), contextlib.ExitStack() as stack:
        try:
            served = stack.enter_context(processors.serving(files))
            served.process([1, Image(2, 2)])
        except Exception as error:  # the census of positions says which
            pytest.skip(f"this install has no processor for it: {error}")
        yield served, registered(request.param).load_model_cls(), [*files["tokens"].values()]


def rows_for(served):
    length = served.model_config.hf_text_config.max_position_embeddings
    with world.vllm_context():
        return len(ropes.build(Spec(16, length, {"mrope_section": [2, 3, 3]})).cos_sin_cache)


@given(st.data())
@settings(max_examples=12)
def test_a_prompt_is_numbered_within_the_table_or_refused(family, data):
    served, model_class, markers = family
    parts = data.draw(st.lists(st.integers(1, 3) | st.sampled_from(markers) | MEDIA, max_size=5))
    seconds = max((part.seconds for part in parts if isinstance(part, Video)), default=0)
    is_omni = hasattr(served.model_config.hf_config, "thinker_config")  # it is told the rate
    try:
        prompt = served.process([1, *parts], **{"fps": 2 / seconds} if is_omni and seconds else {})
    except Exception as error:
        # The front end answers that one request with the error. Ours is only for long videos.
        assert seconds >= 500 or REFUSAL not in str(error)  # noqa: PT017
        return
    found, delta = prompts.positions(model_class, served.model_config.hf_config, prompt)
    count = len(prompt.tokens)
    assert found.shape[1] >= count
    last = max(int(found.max()), served.model_config.max_model_len - 1 + delta)
    assert 0 <= found.min() <= last < rows_for(served)
    if not prompt.items:
        assert (found.tolist(), delta) == ([list(range(count))] * 3, 0)


@requires("media.position-limit")
def test_videos_that_fit_one_by_one_are_refused_together():
    if not processors.loader_gives_metadata():
        pytest.skip("this release's loader does not report a video's length")
    videos = [Video(2, 2, side, seconds=7000.0) for side in (2, 3)]
    with world.vllm_context(), processors.serving() as served:
        for each in videos:
            served.process([1, each])
        with pytest.raises(ValueError, match=f"span 14,000 seconds, and this model {REFUSAL}"):
            served.process([1, *videos])


@given(*[st.lists(st.sampled_from([7, media.START, media.END]), max_size=5)] * 2)
def test_stray_markers_leave_an_image_in_place_under_xdrope(before, after):
    try:
        model = media.hunyuan()
    except NotApplicable as reason:
        pytest.skip(str(reason))

    def positions(before, after):
        tokens = [*before, media.START, *[media.IMAGE] * 8, media.END, *after]
        image = prompts.Item(
            "image", len(before) + 1, 8, {"image_grid_thw": torch.tensor([1, 4, 4])}
        )
        features = prompts.arguments_for(prompts.Prompt(tokens, [image]))["mm_features"]
        return model.get_xdrope_input_positions(tokens, features).tolist()

    assert positions(before, after) == positions([7] * len(before), [7] * len(after))
