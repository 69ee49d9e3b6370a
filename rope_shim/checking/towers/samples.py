"""A seeded picture or sound, as each side's model takes it from its processor."""

from __future__ import annotations

import inspect
import sys
from dataclasses import dataclass
from typing import Any

import torch

from rope_shim.checking.scores.in_transformers import seeded_noise

VISION, AUDIO = "vision", "audio"
# In patches. Not square, so that swapped axes show, and wider than a window of attention.
_ROWS, _COLUMNS = 12, 18
_UNFLATTENED = ("paddleocr_vl", "kimi_k25")


@dataclass(frozen=True)
class Sample:
    kind: str
    for_transformers: dict[str, Any]
    for_vllm: dict[str, Any]


def for_config(config: Any, model_class: Any) -> Sample | None:
    """Both are transformers'. None unless the tower is of a kind that has a rope."""
    tower = getattr(getattr(config, "vision_config", None), "model_type", None)
    makers = {"pixtral": _pixtral, "llama4_vision_model": _tiles, "gemma4_vision": _patches}
    makers.update(glmasr=_speech, musicflamingo=_music)
    if make := makers.get(config.model_type) or makers.get(str(tower)):
        return make(config)
    code = inspect.getsource(sys.modules[model_class.__module__])
    return _grid(config) if tower and "image_grid_thw" in code else None


def _grid(config: Any) -> Sample:
    tower = config.vision_config
    side = tower.patch_size
    frames = getattr(tower, "temporal_patch_size", None) or getattr(tower, "patch_temporal", 1)
    grids = torch.tensor([[1, _ROWS, _COLUMNS], [1, _COLUMNS, _ROWS]])
    shape = (3, side, side) if config.model_type in _UNFLATTENED else (3 * frames * side**2,)
    pixels = seeded_noise("pixels", (int(grids.prod(1).sum()), *shape))
    given = {"pixel_values": pixels, "image_grid_thw": grids}
    if config.model_type == "paddleocr_vl":
        return Sample(
            VISION, given, {**given, "pixel_values": pixels.split(grids.prod(1).tolist())}
        )
    return Sample(VISION, given, {**given, "grid_thws": grids})


def _pixtral(config: Any) -> Sample:
    size = [each * config.vision_config.patch_size for each in (_ROWS, _COLUMNS)]
    given = {"pixel_values": seeded_noise("pixels", (1, 3, *size))}
    layer = {"vision_feature_layer": config.vision_feature_layer}
    return Sample(VISION, {**given, **layer, "image_sizes": torch.tensor([size])}, given)


def _tiles(config: Any) -> Sample:
    side = config.vision_config.image_size
    given = {"pixel_values": seeded_noise("pixels", (1, 3, side, side))}
    counts = {"patches_per_image": torch.tensor([1]), "aspect_ratios": torch.tensor([[1, 1]])}
    return Sample(VISION, given, {**given, **counts})


def _patches(config: Any) -> Sample:
    shape = (1, _ROWS * _COLUMNS, 3 * config.vision_config.patch_size**2)
    given = {"pixel_values": seeded_noise("pixels", shape).sigmoid()}
    where = torch.cartesian_prod(torch.arange(_ROWS), torch.arange(_COLUMNS)).flip(1)[None]
    return Sample(
        VISION, {**given, "image_position_ids": where}, {**given, "pixel_position_ids": where}
    )


def _speech(config: Any, windows: int = 1, frames: int = 400) -> Sample:
    shape = (windows, config.audio_config.num_mel_bins, frames)
    given = {"input_features": seeded_noise("sound", shape)}
    mask = torch.ones(windows, frames, dtype=torch.long)
    counts = {"feature_attention_mask": mask, "chunk_counts": torch.tensor([windows])}
    return Sample(AUDIO, {**given, "input_features_mask": mask}, {**given, **counts})


def _music(config: Any) -> Sample:
    """Two whole windows of one piece, whose tokens are turned by their times."""
    sound = _speech(config, 2, 2 * config.audio_config.max_source_positions)
    tokens = config.audio_config.max_source_positions // 2
    times = torch.arange(2 * tokens).view(2, tokens) * 4 * config.audio_frame_step
    ids = torch.full((1, 2 * tokens), config.audio_token_id)
    return Sample(
        AUDIO,
        {**sound.for_transformers, "input_ids": ids},
        {**sound.for_vllm, "rote_timestamps": times},
    )
