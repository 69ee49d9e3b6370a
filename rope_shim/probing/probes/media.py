"""The probes of the `media.` patches."""

from __future__ import annotations

import dataclasses

import torch

from rope_shim.harness import models, processors, prompts
from rope_shim.harness.prompts import Image, Video
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm
from rope_shim.probing.fixtures import media, pruning
from rope_shim.probing.reference.positions import differences


@in_vllm()
def video_seconds() -> Finding:
    if not processors.loader_gives_metadata():
        raise NotApplicable("this release's loader does not report a video's length")
    seconds = processors.seconds_between_frames(4.0)
    return Finding.check(abs(seconds - 4) < 0.01, f"{seconds:.3g} s between frame pairs, of 4")


@in_vllm()
def glm_video() -> Finding:
    config = media.toy_config("glm4v")
    prompt = prompts.compose(config, [3, Video(4, 6, 8), 2, Image(3, 2), 2])
    return media.measure(media.model_class("glm4v"), config, prompt)


@in_vllm()
def pruned_positions() -> Finding:
    parts: list[prompts.Part] = [3, Image(8, 2), 2, Video(4, 2, 3, seconds=4.0), 5]
    with defect_if_raises(IndexError, RuntimeError):
        wrong = pruning.misplaced(parts)
    return Finding.check(not wrong, wrong or "every split into chunks gives the unpruned positions")


@in_vllm()
def prompt_embeds() -> Finding:
    with defect_if_raises(AssertionError, RuntimeError, TypeError):
        positions = media.positions_of_embeddings(7)
    return Finding.check(
        all(axis == list(range(7)) for axis in positions), f"positions {positions[0]}"
    )


@in_vllm()
def backend_grids() -> Finding:
    with defect_if_raises(IndexError):
        return media.on_transformers_backend([5, Image(6, 8), 4])


@in_vllm()
def omni_markers() -> Finding:
    config = media.toy_config("qwen2_vl")
    prompt = prompts.compose(config, [3, Image(2, 5), 4])
    vars(config).update(audio_token_id=7, audio_start_token_id=8, position_id_per_seconds=13)
    return media.measure(media.model_class("qwen3_omni_moe"), config, prompt)


@in_vllm()
def omni_sound() -> Finding:
    model = models.model_module("qwen2_5_omni_thinker").Qwen2_5OmniThinkerForConditionalGeneration
    if not hasattr(model, "iter_mm_features"):
        raise NotApplicable("this release numbers the prompt by its tokens")
    config = media.toy_config("qwen2_vl")
    vars(config).update(audio_token_id=7, seconds_per_chunk=2)
    # Text, two markers, a frame of two tokens, three of sound, two markers, text.
    tokens = [prompts.TEXT, 1, 8, 6, 6, 7, 7, 7, 9, 2, prompts.TEXT]
    video = {"video_grid_thw": torch.tensor([1, 2, 4]), "use_audio_in_video": torch.tensor(True)}
    sound = {"audio_feature_lengths": torch.tensor(12)}
    items = [prompts.Item("video", 2, 7, video), prompts.Item("audio", 2, 7, sound)]
    found = prompts.positions(model, config, prompts.Prompt(tokens, items))
    want = [[0, 1, 1, 2, column, 2, 3, 4, 5, 5, 6] for column in (2, 2, 3)]
    return media.verdict(differences(*found, torch.tensor(want, device="cpu")))


@in_vllm()
def position_limit() -> Finding:
    from vllm.multimodal.inputs import PlaceholderRange

    if not dataclasses.is_dataclass(PlaceholderRange):
        raise NotApplicable("this release's processor cannot be run by itself")
    step = 86_400.0
    with media.timing_frames(step), processors.serving() as served:
        try:
            (item,) = served.process([1, Video(4, 2, 2, seconds=step), 1]).items
        except ValueError as error:
            if "positions for" not in str(error):
                raise
            return Finding.check(True, "a video of three days is refused")
    last = 3 * float(item.data["second_per_grid_ts"]) * 2
    return Finding.check(last < 4 * 8192, f"a video reaches position {last:,.0f}, of {4 * 8192:,}")


@in_vllm()
def backend_token_types() -> Finding:
    tokens = [7] * 5 + [media.IMAGE] * 4 + [7]
    stale = torch.tensor([[0, 1, 1, 1, 1, 0, 0, 0, 0, 0]], device="cpu")
    given = media.token_types_on_backend(tokens, stale)
    wrong = sum(each != (token == media.IMAGE) for each, token in zip(given, tokens))
    return media.verdict(
        f"{wrong} of {len(tokens)} tokens have another prompt's type" * bool(wrong)
    )
