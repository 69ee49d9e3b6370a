"""Runs vLLM's real input processor for a model that has a toy vocabulary and no weights."""

from __future__ import annotations

import importlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rope_shim.compat.signatures import accepts
from rope_shim.core.packages import locate
from rope_shim.harness import configs, prompts

QWEN_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
PIXELS = {"min_pixels": 28 * 28, "max_pixels": 2**20}
PATCHES = {"patch_size": 14, "temporal_patch_size": 2, "merge_size": 2}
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
    "preprocessor": {
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": "Qwen2_5_VLProcessor",
        **PIXELS,
        **PATCHES,
    },
    "tokens": QWEN_TOKENS,
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
}
_FILE_RATE = 30


def write_files(folder: Path, family: Mapping[str, Any]) -> dict[str, Any]:
    """Writes a tokenizer with a token for each character, and returns the config to go with it."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    special = ["<|endoftext|>", *dict.fromkeys(family["tokens"].values())]
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *special]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    about = {"tokenizer_class": "Qwen2TokenizerFast", "pad_token": special[0]}
    files = {
        "tokenizer_config": {**about, **family.get("tokenizer", {})},
        "preprocessor_config": family["preprocessor"],
        "video_preprocessor_config": family.get("video_preprocessor"),
    }
    for name, content in files.items():
        if content:
            (folder / f"{name}.json").write_text(json.dumps(content))
    ids = {key: words.index(word) for key, word in family["tokens"].items()}
    config = dict(family["config"])
    if "thinker_config" in config:
        return {**config, "thinker_config": {**config["thinker_config"], **ids}}
    return {**config, **ids}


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
            kind = type(part).__name__.lower()
            text += "a" * part if kind == "int" else self._family[kind]
            for name, content in self._contents(part) if kind != "int" else ():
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

    def _contents(self, part: Any) -> Iterator[tuple[str, Any]]:
        import numpy
        import PIL.Image

        if samples := int(16000 * getattr(part, "sound", 0)):
            yield "audio", (numpy.zeros(samples, "float32"), 16000)
        if not hasattr(part, "rows"):
            return
        side = 2 * self._family["preprocessor"]["patch_size"]
        height, width = side * part.rows, side * part.columns
        if not hasattr(part, "frames"):
            yield "image", PIL.Image.new("RGB", (width, height))
            return
        frames = numpy.zeros((2 * part.frames, height, width, 3), "uint8")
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
