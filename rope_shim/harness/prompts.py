"""Prompts with images and video as each family's processor lays them out, and their positions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Union

import torch

from rope_shim.compat import features
from rope_shim.compat.signatures import accepted
from rope_shim.core.errors import NotApplicable
from rope_shim.harness import models

TEXT = 20
# How a family lays out a video: as one grid that counts frames or seconds, or frame by frame with
# each timestamp before or after its frame.
FRAMES, SECONDS, STAMP_FIRST, STAMP_LAST = "frames", "seconds", "stamp first", "stamp last"
FAMILIES = {
    "qwen2_vl": FRAMES,
    "paddleocr_vl": FRAMES,
    "qwen2_5_vl": SECONDS,
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), STAMP_FIRST),
    **dict.fromkeys(("glm4v", "glm4v_moe", "glm46v", "glm_ocr"), STAMP_LAST),
}


@dataclass(frozen=True)
class Image:
    rows: int  # of tokens
    columns: int


@dataclass(frozen=True)
class Video:
    frames: int  # of tokens, each made from two of the file's
    rows: int
    columns: int
    seconds: float = 1.0  # from one to the next


Part = Union[int, Image, Video]


@dataclass
class Item:
    modality: str
    offset: int
    length: int
    data: Mapping[str, Any]
    is_embed: Any = None


@dataclass
class Prompt:
    tokens: list[int] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    spans: list[Any] = field(default_factory=list)  # for the reference: text, or a grid

    def add_text(self, *tokens: int) -> None:
        self.tokens += tokens
        self.spans.append(len(tokens))

    def add_grid(self, token: int, frames: int, rows: int, columns: int, step: float = 1) -> None:
        self.tokens += [token] * (frames * rows * columns)
        self.spans.append((frames, rows, columns, step))


def compose(config: Any, parts: Sequence[Part]) -> Prompt:
    style, prompt = FAMILIES[config.model_type], Prompt()
    merge = config.vision_config.spatial_merge_size
    kind = "image" if style == STAMP_LAST else "vision"
    start, end = (getattr(config, f"{kind}_{each}_token_id", TEXT) for each in ("start", "end"))
    for part in parts:
        if isinstance(part, int):
            prompt.add_text(*[TEXT] * part)
            continue
        modality = "video" if isinstance(part, Video) else "image"
        token, frames = getattr(config, f"{modality}_token_id"), getattr(part, "frames", 1)
        grid = torch.tensor([frames, part.rows * merge, part.columns * merge], device="cpu")
        data = {f"{modality}_grid_thw": grid}
        if isinstance(part, Image) or style in (FRAMES, SECONDS):
            step = 1.0
            if isinstance(part, Video) and style == SECONDS:
                data["second_per_grid_ts"] = torch.tensor(part.seconds, device="cpu")
                step = part.seconds * config.vision_config.tokens_per_second
            prompt.add_text(start)
            offset = len(prompt.tokens)
            prompt.add_grid(token, frames, part.rows, part.columns, step)
            prompt.items.append(Item(modality, offset, len(prompt.tokens) - offset, data))
            prompt.add_text(end)
            continue
        offset, is_glm = len(prompt.tokens), style == STAMP_LAST
        prompt.add_text(*([config.video_start_token_id] if is_glm else []))
        for _ in range(frames):
            prompt.add_text(*[TEXT] * (0 if is_glm else 3), start)
            prompt.add_grid(token, 1, part.rows, part.columns)
            prompt.add_text(end, *[TEXT] * is_glm)
        prompt.add_text(*([config.video_end_token_id] if is_glm else []))
        is_embed = torch.tensor(prompt.tokens[offset:], device="cpu") == token
        prompt.items.append(Item(modality, offset, len(is_embed), data, is_embed))
    return prompt


def positions(model_class: Any, config: Any, prompt: Prompt, **attributes: Any) -> tuple[Any, int]:
    """Asks the builder that this release's model runner would ask."""
    build: Any = None
    if "get_mrope_input_positions" in dir(model_class):
        own = getattr(config, "thinker_config", config)
        build = models.hollow(model_class, config=own, **attributes).get_mrope_input_positions
    elif name := features.mrope_position_builder(features.rotary_module()):
        build = getattr(features.rotary_module().MRotaryEmbedding, name)
    else:
        raise NotApplicable(f"{model_class.__name__} builds no MRoPE positions")
    offered = {"hf_config": config, **arguments_for(prompt)}
    with torch.device("cpu"):
        found, delta = build(**accepted(build, {**vars(config), **offered}))
    return torch.as_tensor(found), int(delta)


def arguments_for(prompt: Prompt) -> dict[str, Any]:
    """All that any release's builder may take."""

    def gathered(name: str) -> list[Any]:
        return [item.data[name] for item in prompt.items if name in item.data]

    return {
        "input_tokens": list(prompt.tokens),
        "image_grid_thw": [each.tolist() for each in gathered("image_grid_thw")],
        "video_grid_thw": [each.tolist() for each in gathered("video_grid_thw")],
        "second_per_grid_ts": gathered("second_per_grid_ts"),
        "audio_feature_lengths": gathered("audio_feature_lengths"),
        "use_audio_in_video": any(gathered("use_audio_in_video")),
        "mm_features": [_feature(item) for item in prompt.items],
    }


def _feature(item: Item) -> Any:
    from vllm.multimodal.inputs import PlaceholderRange

    embeds = {} if item.is_embed is None else {"is_embed": item.is_embed}
    place = PlaceholderRange(offset=item.offset, length=item.length, **embeds)
    data = {name: SimpleNamespace(data=value) for name, value in item.data.items()}
    return SimpleNamespace(modality=item.modality, mm_position=place, data=data)
