"""Gives each prompt of a Qwen-VL batch its own image and video grids.

When it counts a prompt's images, optimum-rbln also counts the second token once for each of them.
If the prompt starts with an image, the count is too high and later prompts lose their grids.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from rope_shim.compat.signatures import arguments
from rope_shim.core.errors import ShimError
from rope_shim.core.swaps import Function, Target

_ROPE_INDEX = ("_get_rope_index_func", "get_rope_index")
_NAMES = (*_ROPE_INDEX, "_with_own_grids")


def apply(target: Target) -> None:
    owners = [
        name
        for name, each in vars(target.module).items()
        if isinstance(each, type) and "_preprocess_prefill" in vars(each)
    ]
    if not owners:
        raise ShimError(f"its target has moved: {target.module.__name__} prepares no prefill")
    for name in owners:
        target.wrap(f"{name}._preprocess_prefill")(partial(_dealing_grids, target))
        # 0.9.2 and 0.9.3 call the function on transformers' class, and not on the model.
        mentions = inspect.unwrap(vars(target.module)[name]._preprocess_prefill).__code__.co_names
        for borrowed in {"Qwen2VLModel", "Qwen2_5_VLModel"}.intersection(mentions):
            target.wrap(f"{borrowed}.get_rope_index")(_through_model)


def _dealing_grids(
    target: Target, original: Function, model: Any, *args: Any, **kwargs: Any
) -> Any:
    given = arguments(original, model, *args, **kwargs)
    config = model.config
    prompts = [ids[mask.bool()] for ids, mask in zip(given["input_ids"], given["attention_mask"])]
    visual = (config.image_token_id, config.video_token_id)
    is_dealt = any(hasattr(vars(model).get(each), "deals") for each in _NAMES)
    if is_dealt or not any(len(ids) > 1 and int(ids[1]) in visual for ids in prompts[:-1]):
        return original(model, *args, **kwargs)

    target.acted(changes_keys=True)
    merge = config.vision_config.spatial_merge_size
    images = _shares(given["image_grid_thw"], prompts, config.image_token_id, merge)
    videos = _shares(given["video_grid_thw"], prompts, config.video_token_id, merge)
    first_grid = 2 if "mm_token_type_ids" in given else 1

    def with_own_grids(rope_index: Function, *inputs: Any, **named: Any) -> Any:
        image, video = next(images), next(videos)
        shares = {"image_grid_thw": image, "video_grid_thw": video, "second_per_grid_ts": video}
        own = {
            key: None if given.get(key) is None else given[key][share]
            for key, share in shares.items()
        }
        positional = list(own.values())[: len(inputs) - first_grid]
        named = {key: own.get(key, value) for key, value in named.items()}
        return rope_index(*inputs[:first_grid], *positional, **named)

    name = next((each for each in _ROPE_INDEX if hasattr(model, each)), None)
    shadow = partial(with_own_grids, getattr(model, name)) if name else with_own_grids
    vars(shadow)["deals"] = True
    name = name or "_with_own_grids"
    vars(model)[name] = shadow
    try:
        return original(model, *args, **kwargs)
    finally:
        del vars(model)[name]


def _through_model(original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    """The dealer is out of sight meanwhile, so that nothing further in deals a second time."""
    if (deal := vars(model).pop("_with_own_grids", None)) is None:
        return original(model, *args, **kwargs)
    try:
        return deal(partial(original, model), *args, **kwargs)
    finally:
        vars(model)["_with_own_grids"] = deal


def _shares(grids: Any, prompts: list[torch.Tensor], token: int, merge: int) -> Iterator[slice]:
    """Each prompt's run of grids: as many as its placeholder tokens stand for."""
    sizes = [] if grids is None else (grids.prod(-1) // merge**2).tolist()
    end = 0
    for ids in prompts:
        start, left = end, int((ids == token).sum())
        while left > 0 and end < len(sizes):
            left, end = left - sizes[end], end + 1
        yield slice(start, end)
