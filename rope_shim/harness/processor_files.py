"""What a vision model's folder holds beside its config and weights, with a toy vocabulary."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

QWEN_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
PIXELS = {"min_pixels": 28 * 28, "max_pixels": 2**20}
PATCHES: dict[str, Any] = {"patch_size": 14, "temporal_patch_size": 2, "merge_size": 2}
# Newer releases normalise on the device, and only if the file says how.
PATCHES.update(image_mean=[0.5] * 3, image_std=[0.5] * 3)
_KINDS = ("image", "video")


def _qwen2(processor: str) -> dict[str, Any]:
    classes = {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": processor}
    return {
        "preprocessor": {**classes, **PIXELS, **PATCHES},
        "tokens": QWEN_TOKENS,
        **{kind: f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in _KINDS},
    }


def _sized(prefix: str, images: str, patch_size: int) -> dict[str, Any]:
    size = {"shortest_edge": (2 * patch_size) ** 2, "longest_edge": 2**22}
    shared = {**PATCHES, "size": size, "patch_size": patch_size}
    shared["processor_class"] = f"{prefix}Processor"
    return {
        "preprocessor": {**shared, "image_processor_type": images},
        "video_preprocessor": {**shared, "video_processor_type": f"{prefix}VideoProcessor"},
    }


def _glm(prefix: str) -> dict[str, Any]:
    return {
        **_sized(prefix, f"{prefix}ImageProcessor", 14),
        "tokens": {
            **{f"{kind}_token_id": f"<|{kind}|>" for kind in _KINDS},
            **{f"{kind}_start_token_id": f"<|begin_of_{kind}|>" for kind in _KINDS},
            **{f"{kind}_end_token_id": f"<|end_of_{kind}|>" for kind in _KINDS},
        },
        **{kind: f"<|begin_of_{kind}|><|{kind}|><|end_of_{kind}|>" for kind in _KINDS},
    }


_QWEN3 = {**_qwen2(""), **_sized("Qwen3VL", "Qwen2VLImageProcessorFast", 16)}
# By model type: its processors' settings, its special tokens, and how a prompt names its media.
FILES = {
    "qwen2_vl": _qwen2("Qwen2VLProcessor"),
    "qwen2_5_vl": _qwen2("Qwen2_5_VLProcessor"),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), _QWEN3),
    **dict.fromkeys(("glm4v", "glm4v_moe"), _glm("Glm4v")),
    **dict.fromkeys(("glm46v", "glm_ocr"), _glm("Glm46V")),
}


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
