"""With video pruning on, gives the tokens that are kept the positions they had without it.

vLLM numbers a pruned prompt as if it were whole, and mends that chunk by chunk as the encoder's
output arrives, so the result depends on where chunks end and on what the prefix cache holds. Here
the text is right from the start, and each chunk fills in only its own media.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.media._prompts import as_array, grids_of, runs_of

MODEL, SECONDS = "Qwen2_5_VLForConditionalGeneration", "second_per_grid_ts"

# The type of the embeddings that are being given positions and, for a video, its seconds.
_item: ContextVar[tuple[torch.dtype, float | None] | None] = ContextVar("medium", default=None)
_is_qwen3: ContextVar[bool] = ContextVar("numbering for Qwen3-VL", default=False)


def apply(target: Target) -> None:
    @target.wrap("recompute_mrope_positions")
    def only_media(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = arguments(original, *args, **kwargs)
        pieces, ids = call["multimodal_positions"], call["input_ids"]
        # Qwen3-VL's pieces span its timestamps, and from 0.17 have a row for them.
        if _is_qwen3.get() or any(len(piece) != 4 for piece in pieces):
            return original(*args, **kwargs)
        target.acted(changes_keys=True)
        is_media = (ids == call["image_token_id"]) | (ids == call["video_token_id"])
        positions = _filled(call["mrope_positions"], pieces, is_media, call["num_computed_tokens"])
        return positions, int(positions.max()) + 1 - len(ids)

    @target.wrap("compute_mrope_for_media")
    def exactly(original: Function, *args: Any, **kwargs: Any) -> Any:
        """vLLM rounds the seconds down, and then each position to the embeddings' type."""
        if (item := _item.get()) is None:
            return original(*args, **kwargs)
        (dtype, seconds), call = item, arguments(original, *args, **kwargs)
        positions = original(**{**call, "video_second_per_grid": seconds or 1.0})
        # Joined to float32, the embeddings become that too, and lose nothing.
        return positions if positions.max() <= 2 / torch.finfo(dtype).eps else positions.float()


def apply_to_model(target: Target) -> None:
    @target.wrap(f"{MODEL}.__init__")
    def noted(original: Function, model: Any, *args: Any, **kwargs: Any) -> None:
        original(model, *args, **kwargs)
        if getattr(model, "video_pruning_rate", None):
            model._embedding_dtype = torch.get_default_dtype()
            target.acted(changes_keys=True, what="the positions of pruned video")

    @target.wrap(f"{MODEL}._postprocess_image_embeds_evs")
    def with_type(original: Function, model: Any, embeddings: Any, inputs: Any) -> Any:
        with holding(_item, (embeddings[0].dtype, None) if len(embeddings) else None):
            return original(model, embeddings, inputs)

    @target.wrap(f"{MODEL}._postprocess_video_embeds_evs")
    def one_by_one(original: Function, model: Any, embeddings: Any, inputs: Any) -> Any:
        if inputs.get(SECONDS) is None:
            return original(model, embeddings, inputs)
        kept = []
        for number, video in enumerate(embeddings):
            own = {key: inputs[key][number : number + 1] for key in ("video_grid_thw", SECONDS)}
            with holding(_item, (video.dtype, float(own[SECONDS]))):
                kept += original(model, (video,), own)
        return tuple(kept)

    @target.wrap(f"{MODEL}.recompute_mrope_positions")
    def narrowed_again(original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
        embeddings, *rest = original(model, *args, **kwargs)
        dtype = getattr(model, "_embedding_dtype", None)
        return (type(embeddings)(each.to(dtype=dtype) for each in embeddings), *rest)

    if hasattr(getattr(target.module, MODEL), "get_mrope_input_positions"):
        target.wrap(f"{MODEL}.get_mrope_input_positions")(_as_if_whole)


def apply_to_qwen3(target: Target) -> None:
    @target.wrap("Qwen3VLForConditionalGeneration.recompute_mrope_positions")
    def left_alone(original: Function, *args: Any, **kwargs: Any) -> Any:
        with holding(_is_qwen3, True):
            return original(*args, **kwargs)


def apply_to_shared_builder(target: Target) -> None:
    target.wrap("MRotaryEmbedding._vl_get_input_positions_tensor")(_as_if_whole)


def _filled(positions: Any, pieces: Any, is_media: Any, computed: int) -> torch.Tensor:
    positions, runs = positions.clone(), runs_of(is_media.cpu().numpy()).tolist()
    for piece in (each for each in pieces if each.shape[1]):
        count = piece.shape[1]
        # A run too short for the piece is text that mentions the token.
        fitting = ((first, end) for first, end in runs if max(first, computed) + count <= end)
        if (run := next(fitting, None)) is None:
            break
        first, start = run[0], max(run[0], computed)
        base = positions[0, first - 1] + 1 if first else 0
        positions[:, start : start + count] = piece[:3].to(positions.device) + base
        computed = start + count
    return positions


def _as_if_whole(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Has vLLM number the unpruned prompt, and keeps the columns of the tokens that there are."""
    call = arguments(original, *args, **kwargs)
    videos = grids_of(call, "video_grid_thw")
    if not videos or not getattr(call.get("self"), "video_pruning_rate", True):
        return original(*args, **kwargs)
    config = call.get("hf_config") or call["self"].config
    tokens, runs = call["input_tokens"], _video_runs(call, config.video_token_id)
    whole = [t * h * w // config.vision_config.spatial_merge_size**2 for t, h, w in videos]
    gaps = [(end, size - (end - start)) for size, (start, end) in zip(whole, runs)]
    missing = [count for _, count in gaps]
    if len(runs) != len(videos) or min(missing) < 0 or not any(missing):
        return original(*args, **kwargs)
    kept, added = [], 0
    for (end, count), following in zip(gaps, [*(end for end, _ in gaps[1:]), len(tokens)]):
        added += count
        kept.append(slice(end + added, following + added))
    call["input_tokens"] = (
        range(len(tokens) + added)
        if features.builder_only_counts_tokens(original)
        else _refilled(tokens, gaps, config.video_token_id)
    )
    if "mm_features" in call:
        call["mm_features"] = [_moved(each, gaps) for each in call["mm_features"]]
    owner = [call.pop("cls")] if "cls" in call else []
    positions, delta = original(*owner, **call)
    # What comes before the first gap is in place, and in a long video it is nearly everything.
    positions[:, gaps[0][0] : len(tokens)] = torch.cat([positions[:, each] for each in kept], dim=1)
    return positions[:, : len(tokens)], delta + added


def _refilled(tokens: Sequence[int], gaps: list[tuple[int, int]], video_token: int) -> list[int]:
    refilled = list(tokens)
    for end, count in reversed(gaps):
        refilled[end:end] = [video_token] * count
    return refilled


def _video_runs(call: Mapping[str, Any], video_token: int) -> list[tuple[int, int]]:
    if "mm_features" not in call:
        runs = runs_of(as_array(call["input_tokens"]) == video_token)
        return [(start, end) for start, end in runs.tolist()]
    places = (each.mm_position for each in call["mm_features"] if each.modality == "video")
    return [(each.offset, each.offset + each.length) for each in places]


def _moved(feature: Any, gaps: list[tuple[int, int]]) -> Any:
    feature, place = copy.copy(feature), feature.mm_position
    added = sum(count for end, count in gaps if end <= place.offset)
    own = sum(count for end, count in gaps if end == place.offset + place.length)
    whole = {"offset": place.offset + added, "length": place.length + own}
    feature.mm_position = dataclasses.replace(place, **whole)
    return feature
