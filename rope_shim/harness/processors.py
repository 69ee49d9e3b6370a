"""Runs vLLM's real input processor for a model that has a toy vocabulary and no weights."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rope_shim.compat.signatures import accepts
from rope_shim.core.packages import locate
from rope_shim.harness import configs, prompts
from rope_shim.harness.processor_files import FILES, write_files

QWEN2_5_VL = {
    "config": {
        **configs.LLAMA,
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "num_key_value_heads": 1,
        "max_position_embeddings": 8192,
        "rope_scaling": {"type": "mrope", "mrope_section": [8, 12, 12]},
        "vision_config": {"tokens_per_second": 2, "depth": 1},
    },
    **FILES["qwen2_5_vl"],
}
_FILE_RATE = 30


class Served:
    def __init__(self, folder: Path, family: Mapping[str, Any], **options: Any) -> None:
        from vllm.multimodal import MULTIMODAL_REGISTRY

        self._family = family
        limits = {kind: 8 for kind in ("image", "video", "audio") if kind in family}
        options.update(skip_tokenizer_init=False, limit_mm_per_prompt=limits)
        self.model_config = configs.parse_in(folder, write_files(folder, family), **options)
        self._processor = MULTIMODAL_REGISTRY.create_processor(self.model_config)

    def process(self, parts: Sequence[Any], **options: Any) -> prompts.Prompt:
        """Each video comes as the server's loader gives it."""
        text, data = "", dict[str, list[Any]]()
        for part in parts:
            if isinstance(part, (int, str)):  # so many letters, or that very text
                text += "a" * part if isinstance(part, int) else part
                continue
            text += self._family[type(part).__name__.lower()]
            for name, content in contents(part, self._family):
                data.setdefault(name, []).append(content)
        tokens = self._processor.info.get_tokenizer().encode(text)  # as the server does first
        if hasattr(self._processor.info, "parse_mm_data") and callable(self._processor):
            items = self._processor.info.parse_mm_data(data)
            found = self._processor(tokens, items, hf_processor_mm_kwargs=options)
        else:
            takes_items = accepts(self._processor.apply, "mm_items")
            items = self._processor.info.parse_mm_data(data) if takes_items else data
            found = self._processor.apply(tokens, items, options)
        return prompts.Prompt(list(found["prompt_token_ids"]), list(_items(found)))


def contents(part: Any, family: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A part of a prompt as a request holds it, by modality. Its pixels are seeded noise."""
    import numpy
    import PIL.Image

    if samples := int(16000 * getattr(part, "sound", 0)):
        yield "audio", (numpy.zeros(samples, "float32"), 16000)
    if not hasattr(part, "rows"):
        return
    side = 2 * family["preprocessor"]["patch_size"]
    shape = (2 * getattr(part, "frames", 1), side * part.rows, side * part.columns, 3)
    frames = numpy.random.default_rng(0).integers(256, size=shape, dtype="uint8")
    if not hasattr(part, "frames"):
        yield "image", PIL.Image.fromarray(frames[0])
        return
    duration = part.frames * part.seconds
    total = round(duration * _FILE_RATE)
    about = {"total_num_frames": total, "fps": _FILE_RATE, "duration": duration}
    about["frames_indices"] = [n * total // len(frames) for n in range(len(frames))]
    about.update(video_backend="opencv", do_sample_frames=False)
    yield "video", (frames, about) if loader_gives_metadata() else frames


def loader_gives_metadata() -> bool:
    """From 0.9.2."""
    if not locate(name := "vllm.multimodal.parse"):
        return False
    return hasattr(importlib.import_module(name).MultiModalDataParser, "_get_video_with_metadata")


def _items(found: Mapping[str, Any]) -> Iterator[prompts.Item]:
    given = found["mm_kwargs"]
    placed = [
        (place.offset, modality, place, item)
        for modality, places in found["mm_placeholders"].items()
        for place, item in zip(
            places, given.get_items(modality) if hasattr(given, "get_items") else given[modality]
        )
    ]
    for _, modality, place, item in sorted(placed, key=lambda each: each[0]):
        data = {name: each.data for name, each in item.items() if "pixel" not in name}
        yield prompts.Item(modality, place.offset, place.length, data, place.is_embed)


@contextmanager
def serving(family: Mapping[str, Any] = QWEN2_5_VL, **options: Any) -> Iterator[Served]:
    with tempfile.TemporaryDirectory() as folder, torch.device("cpu"):
        yield Served(Path(folder), family, **options)


def seconds_between_frames(truly: float) -> float:
    """What Qwen2.5-VL's processor tells the model of a video."""
    with serving() as served:
        (item,) = served.process([1, prompts.Video(2, 2, 2, seconds=truly), 1]).items
    return float(item.data["second_per_grid_ts"])
